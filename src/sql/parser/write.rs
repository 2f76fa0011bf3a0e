//! INSERT, UPDATE, DELETE and TRUNCATE.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{Expr, SelectItem, TableWithJoins, Value};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::read::starts_query;
use super::reader::Reader;
use super::tokens::{is_reserved, is_word};
use crate::error::{Error, Result, SqlState};
use crate::sql::statement::{
    Assignment, ConflictTarget, ConflictUpdate, Delete, Insert, InsertSource, OnConflict, Statement, Update, Word,
};

const NAME_A_KEY: &str = "Name the columns of the primary key, or of a unique constraint.";

impl Reader<'_> {
    pub fn insert(&mut self) -> Result<Statement> {
        self.expect("into")?;
        let relation = self.name()?;
        let alias = self.take("as").then(|| self.word()).transpose()?;
        let columns = if starts_query(self.peek_nth(1)) { Vec::new() } else { self.column_names()? };
        self.refuse("INSERT …", &["overriding user value"], "Leave the identity column out of the column list.")?;
        let overrides_identity = self.take("overriding system value");
        let source = if columns.is_empty() && self.take("default values") {
            InsertSource::Values(vec![Vec::new()], Default::default())
        } else {
            self.insert_source()?
        };
        self.refuse("INSERT …", &["emit"], "Keep a query's result up to date with CREATE MATERIALIZED VIEW.")?;
        let on_conflict = self.at("on").then(|| self.on_conflict()).transpose()?;
        let returning = self.returning()?;
        Ok(Statement::Insert(Box::new(Insert {
            relation,
            alias,
            columns,
            overrides_identity,
            source,
            on_conflict,
            returning,
        })))
    }

    fn insert_source(&mut self) -> Result<InsertSource> {
        let start = self.span();
        if self.take("values") {
            let rows = self.values()?;
            if self.at_end_of_statement() || self.at("on") || self.at("returning") {
                return Ok(InsertSource::Values(rows, Default::default()));
            }
            // It goes on, as with ORDER BY or UNION, so it is a query like any other.
            self.go_back_to(start);
        }
        self.query().map(InsertSource::Select)
    }

    fn values(&mut self) -> Result<Vec<Vec<Option<Expr>>>> {
        let mut width = None;
        self.list(|reader| {
            let span = reader.span();
            let mut row = Vec::with_capacity(width.unwrap_or(8));
            reader.expect_token(&Token::LParen)?;
            while row.is_empty() || reader.take_token(&Token::Comma) {
                row.push(reader.value_or_default()?);
            }
            reader.expect_token(&Token::RParen)?;
            if *width.get_or_insert(row.len()) != row.len() {
                return Err(Error::new(SqlState::SYNTAX_ERROR, "VALUES lists must all be the same length").at(span));
            }
            Ok(row)
        })
    }

    fn value_or_default(&mut self) -> Result<Option<Expr>> {
        // Nearly every value is a lone literal, which need not go through the grammar of expressions.
        let literal = match (self.peek(), self.peek_nth(1)) {
            (Token::Number(digits, false), Token::Comma | Token::RParen) => Value::Number(digits.clone(), false),
            (Token::SingleQuotedString(text), Token::Comma | Token::RParen) => Value::SingleQuotedString(text.clone()),
            _ => return if self.take("default") { Ok(None) } else { self.expression().map(Some) },
        };
        let span = self.span();
        self.advance();
        Ok(Some(Expr::Value(literal.with_span(span))))
    }

    fn on_conflict(&mut self) -> Result<OnConflict> {
        let span = self.span();
        self.expect("on conflict")?;
        let target = if self.take("on constraint") {
            ConflictTarget::Constraint(self.word()?)
        } else if *self.peek() == Token::LParen {
            let columns = self.parenthesized(|reader| reader.list(Self::conflict_column))?;
            self.refuse("ON CONFLICT (…)", &["where"], NAME_A_KEY)?;
            ConflictTarget::Columns(columns)
        } else {
            ConflictTarget::Any
        };
        self.expect("do")?;
        if self.take("nothing") {
            return Ok(OnConflict { target, update: None, span });
        }
        self.expect("update")?;
        if matches!(target, ConflictTarget::Any) {
            let message = "ON CONFLICT DO UPDATE requires inference specification or constraint name";
            return Err(Error::new(SqlState::SYNTAX_ERROR, message).with_hint(NAME_A_KEY).at(span));
        }
        let update = ConflictUpdate { assignments: self.assignments()?, condition: self.condition()? };
        Ok(OnConflict { target, update: Some(update), span })
    }

    fn conflict_column(&mut self) -> Result<Word> {
        if *self.peek() == Token::LParen || *self.peek_nth(1) == Token::LParen {
            return Err(Error::unsupported("ON CONFLICT on an expression", NAME_A_KEY).at(self.span()));
        }
        self.word()
    }

    pub fn update(&mut self) -> Result<Statement> {
        let (relation, alias) = (self.name_without_heirs()?, self.alias()?);
        let assignments = self.assignments()?;
        let from = self.relations_after("from")?;
        let (condition, returning) = (self.condition()?, self.returning()?);
        Ok(Statement::Update(Box::new(Update { relation, alias, assignments, from, condition, returning })))
    }

    pub fn delete(&mut self) -> Result<Statement> {
        self.expect("from")?;
        let (relation, alias) = (self.name_without_heirs()?, self.alias()?);
        let using = self.relations_after("using")?;
        let (condition, returning) = (self.condition()?, self.returning()?);
        Ok(Statement::Delete(Box::new(Delete { relation, alias, using, condition, returning })))
    }

    pub fn truncate(&mut self) -> Result<Statement> {
        self.take("table");
        let names = self.list(Self::name_without_heirs)?;
        let restarts = self.take_any(&["restart identity", "continue identity"]) == Some("restart identity");
        // With no foreign keys, the two mean the same.
        self.take_any(&["cascade", "restrict"]);
        Ok(Statement::Truncate { names, restarts })
    }

    fn alias(&mut self) -> Result<Option<Word>> {
        let is_bare = matches!(self.peek(), Token::Word(_)) && !is_reserved(self.peek()) && !self.at("set");
        (is_bare || self.take("as")).then(|| self.word()).transpose()
    }

    fn assignments(&mut self) -> Result<Vec<Assignment>> {
        self.expect("set")?;
        let assignments: Vec<_> = self.list(Self::assignment)?.into_iter().flatten().collect();
        let mut seen = HashSet::new();
        if let Some(Assignment { column, .. }) = assignments.iter().find(|each| !seen.insert(&each.column.text)) {
            let message = format!("multiple assignments to same column \"{}\"", column.text);
            return Err(Error::new(SqlState::SYNTAX_ERROR, message).at(column.span));
        }
        Ok(assignments)
    }

    /// `a = 1`, or `(a, b) = (1, 2)`.
    fn assignment(&mut self) -> Result<Vec<Assignment>> {
        if *self.peek() != Token::LParen {
            let column = self.word()?;
            if matches!(self.peek(), Token::Period | Token::LBracket) {
                let hint = "Assign to the whole column, and leave the table's name out.";
                return Err(Error::unsupported("assignment to a part of a column", hint).at(column.span));
            }
            self.expect_token(&Token::Eq)?;
            return Ok(vec![Assignment { column, value: self.value_or_default()? }]);
        }
        let columns = self.column_names()?;
        self.expect_token(&Token::Eq)?;
        let span = self.span();
        if !self.take("row") && ["select", "with"].iter().any(|word| is_word(self.peek_nth(1), word)) {
            let hint = "Join the other relation with UPDATE … FROM.";
            return Err(Error::unsupported("assignment of a subquery to several columns", hint).at(span));
        }
        let values = self.parenthesized(|reader| reader.list(Self::value_or_default))?;
        if values.len() != columns.len() {
            let message = "number of columns does not match number of values";
            return Err(Error::new(SqlState::SYNTAX_ERROR, message).at(span));
        }
        Ok(columns.into_iter().zip(values).map(|(column, value)| Assignment { column, value }).collect())
    }

    fn relations_after(&mut self, keyword: &str) -> Result<Vec<TableWithJoins>> {
        if !self.take(keyword) {
            return Ok(Vec::new());
        }
        self.list(|reader| reader.delegate(Parser::parse_table_and_joins))
    }

    fn condition(&mut self) -> Result<Option<Expr>> {
        self.refuse("", &["where current of"], "Find the row by its key.")?;
        self.take("where").then(|| self.expression()).transpose()
    }

    fn returning(&mut self) -> Result<Vec<SelectItem>> {
        if !self.take("returning") {
            return Ok(Vec::new());
        }
        self.list(|reader| reader.delegate(Parser::parse_select_item))
    }
}
