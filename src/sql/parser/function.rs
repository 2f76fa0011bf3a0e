//! CREATE FUNCTION, and the names by which DROP and SHOW CREATE know a function.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use crate::catalog::Signature;
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};
use crate::functions::resolve::base;
use crate::sql::statement::{CreateFunction, FunctionName, Statement};
use crate::sql::types::type_and_precision;

const ONE_VALUE: &str = "A function takes values and returns one. For rows, use a view.";
const ONE_QUERY: &str = "The body is one SELECT, or RETURN and an expression.";

/// These tell PostgreSQL's planner what ours reads from the body.
const PROMISES: [&str; 9] = [
    "immutable",
    "stable",
    "volatile",
    "parallel safe",
    "parallel restricted",
    "parallel unsafe",
    "leakproof",
    "not leakproof",
    "security invoker",
];

impl Reader<'_> {
    pub fn create_function(&mut self, or_replace: bool) -> Result<Statement> {
        let name = self.name()?;
        let parameters = self.parameters()?;
        self.expect("returns")?;
        self.refuse("RETURNS", &["table", "setof", "trigger", "void", "record"], ONE_VALUE)?;
        let result = self.plain_type()?;
        let (mut body, mut strictness) = (None, None);
        while !self.at_end_of_statement() {
            let (span, others) = (self.span(), ["security definer", "set", "cost", "rows", "support", "window"]);
            self.refuse("CREATE FUNCTION …", &others, "Leave the clause out.")?;
            let is_repeated = if self.take("language") {
                let language = self.take_string().map_or_else(|| self.label().map(|it| it.text), Ok)?;
                if !language.eq_ignore_ascii_case("sql") {
                    return Err(
                        Error::unsupported(format!("LANGUAGE {language}"), "Write it in LANGUAGE SQL.").at(span)
                    );
                }
                false
            } else if let Some(said) = self.take_any(&["called on null input", "returns null on null input", "strict"])
            {
                strictness.replace(!said.starts_with("called")).is_some()
            } else if self.take_any(&PROMISES).is_some() {
                false
            } else {
                body.replace((self.function_body()?, span)).is_some()
            };
            if is_repeated {
                return Err(Error::new(SqlState::SYNTAX_ERROR, "conflicting or redundant options").at(span));
            }
        }
        let no_body = || Error::new(SqlState::INVALID_FUNCTION_DEFINITION, "no function body specified");
        let (text, span) = body.ok_or_else(no_body)?;
        let body = one_query(&text).map_err(|error| error.in_function(&name.name).at(span))?;
        let signature = Signature { name: name.name.clone(), parameters, is_strict: strictness == Some(true) };
        Ok(Statement::CreateFunction(CreateFunction { or_replace, name, signature, result, body }))
    }

    /// The text of its statements. It is read only once the language is known.
    fn function_body(&mut self) -> Result<String> {
        if self.take("as") {
            return self.string();
        }
        let is_block = self.take("begin atomic");
        let (is_expression, start) = (self.take("return"), self.span());
        match (is_expression, is_block) {
            (true, _) => drop(self.expression()?),
            (false, true) => drop(self.query()?),
            (false, false) => return Err(self.unexpected()),
        }
        let text = self.text_since(start);
        if is_block && !(self.take_token(&Token::SemiColon) && self.take("end")) {
            return Err(self.unexpected().with_hint(ONE_QUERY));
        }
        Ok(if is_expression { format!("SELECT {text}") } else { text })
    }

    fn parameters(&mut self) -> Result<Vec<(Option<String>, SqlType)>> {
        self.parenthesized(|reader| match reader.peek() {
            Token::RParen => Ok(Vec::new()),
            _ => reader.list(Self::parameter),
        })
    }

    fn parameter(&mut self) -> Result<(Option<String>, SqlType)> {
        self.refuse("a parameter that is", &["out", "inout", "variadic"], ONE_VALUE)?;
        self.take("in");
        // Only what follows tells a name from a type.
        let start = self.span();
        let is_type = self.delegate(Parser::parse_data_type).is_ok()
            && (matches!(self.peek(), Token::Comma | Token::RParen | Token::Eq) || self.at("default"));
        self.go_back_to(start);
        let name = if is_type { None } else { Some(self.word()?.text) };
        let sql_type = self.plain_type()?;
        if self.at("default") || *self.peek() == Token::Eq {
            let hint = "Make a second function of the same name, without the parameter.";
            return Err(Error::unsupported("a parameter's default", hint).at(self.span()));
        }
        Ok((name, sql_type))
    }

    /// As in PostgreSQL, a function's types have no length, precision or scale.
    fn plain_type(&mut self) -> Result<SqlType> {
        let span = self.span();
        let written = type_and_precision(&self.delegate(Parser::parse_data_type)?).map_err(|error| error.at(span))?;
        Ok(base(&written.0))
    }

    pub fn function_name(&mut self) -> Result<FunctionName> {
        let name = self.name()?;
        let parameters = (*self.peek() == Token::LParen).then(|| self.parameters()).transpose()?;
        Ok(FunctionName { name, types: parameters.map(|all| all.into_iter().map(|(_, it)| it).collect()) })
    }
}

/// The query in `text`, without the comments and semicolons around it.
fn one_query(text: &str) -> Result<String> {
    let dialect = super::WeirDialect::for_text(text);
    let mut reader = Reader::new(text, &dialect)?;
    let start = reader.span();
    let query = reader.at_query().then(|| reader.query().map(|_| reader.text_since(start))).transpose()?;
    if query.is_some() && !reader.at_end_of_statement() {
        return Err(reader.unexpected());
    }
    while reader.take_token(&Token::SemiColon) {}
    query
        .filter(|_| *reader.peek() == Token::EOF)
        .ok_or_else(|| Error::unsupported("this body of a function", ONE_QUERY))
}
