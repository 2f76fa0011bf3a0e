//! COPY, in either direction and in both of PostgreSQL's syntaxes.

use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::reader::{Reader, distinct};
use crate::error::{Error, Result};
use crate::sql::statement::{Name, Setting, Statement, Word};

impl Reader<'_> {
    pub fn copy(&mut self) -> Result<Statement> {
        if *self.peek() == Token::LParen {
            let rows = self.parenthesized(|reader| {
                reader.refuse("COPY of", &["insert", "update", "delete"], "COPY takes a SELECT or a SUBSCRIBE.")?;
                reader.rows()
            })?;
            self.expect("to")?;
            return Ok(Statement::CopyTo { rows: Box::new(rows), options: self.copy_ending("TO", "STDOUT")? });
        }
        let name = self.name()?;
        let columns = self.column_names()?;
        if self.take("to") {
            let rows = Box::new(select_from(&name, &columns)?);
            return Ok(Statement::CopyTo { rows, options: self.copy_ending("TO", "STDOUT")? });
        }
        self.expect("from")?;
        let options = self.copy_ending("FROM", "STDIN")?;
        self.refuse("COPY FROM …", &["where"], "Load every row, and filter them in a view.")?;
        Ok(Statement::CopyFrom { relation: name, columns, options })
    }

    /// The client's end of the copy, and the options.
    fn copy_ending(&mut self, direction: &str, client: &str) -> Result<Vec<Setting>> {
        let hint = format!("Use COPY … {direction} {client}, or psql's \\copy, which runs on the client.");
        let span = self.span();
        self.refuse(&format!("COPY {direction}"), &["program"], &hint)?;
        if self.take_string().is_some() {
            return Err(Error::unsupported(format!("COPY {direction} a file on the server"), hint).at(span));
        }
        // PostgreSQL takes either word in either direction.
        self.take_any(&["stdin", "stdout"]).ok_or_else(|| self.unexpected())?;
        self.take("with");
        if *self.peek() == Token::LParen {
            return self.options();
        }
        distinct(std::iter::from_fn(|| self.old_copy_option().transpose()).collect::<Result<_>>()?)
    }

    /// An option in the syntax without parentheses, as in `CSV HEADER`, under its modern name.
    fn old_copy_option(&mut self) -> Result<Option<Setting>> {
        let span = self.span();
        let mut columns = Vec::new();
        let (name, value) = if let Some(format) = self.take_any(&["csv", "binary"]) {
            ("format", Some(format.to_owned()))
        } else if let Some(flag) = self.take_any(&["header", "freeze"]) {
            (flag, None)
        } else if let Some(name) = self.take_any(&["delimiter", "null", "quote", "escape", "encoding"]) {
            self.take("as");
            (name, Some(self.string()?))
        } else if let Some(name) = self.take_any(&["force quote", "force not null", "force null"]) {
            let all = self.take_token(&Token::Mul);
            if !all {
                columns = self.list(|reader| Ok(reader.word()?.text))?;
            }
            (name, all.then(|| "*".to_owned()))
        } else {
            return Ok(None);
        };
        Ok(Some(Setting { name: Word { text: name.replace(' ', "_"), span }, value, columns, secret: None }))
    }
}

/// `SELECT columns FROM name`, with the spans of the names as they were typed.
fn select_from(name: &Name, columns: &[Word]) -> Result<Statement> {
    let quoted = |text: &str, span| TokenWithSpan::new(Token::make_word(text, Some('"')), span);
    let mut tokens = vec![TokenWithSpan::wrap(Token::make_keyword("SELECT"))];
    for column in columns {
        tokens.extend([quoted(&column.text, column.span), TokenWithSpan::wrap(Token::Comma)]);
    }
    if columns.is_empty() {
        tokens.push(TokenWithSpan::wrap(Token::Mul));
    } else {
        tokens.pop();
    }
    tokens.push(TokenWithSpan::wrap(Token::make_keyword("FROM")));
    if let Some(schema) = &name.schema {
        tokens.extend([quoted(schema, name.span), TokenWithSpan::wrap(Token::Period)]);
    }
    tokens.push(quoted(&name.name, name.span));
    let query = Parser::new(&PostgreSqlDialect {}).with_tokens_with_locations(tokens).parse_query();
    query.map(Statement::Select).map_err(Error::internal)
}
