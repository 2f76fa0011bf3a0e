//! What stands between the parentheses of CREATE STREAM and CREATE TABLE.

use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use crate::error::{Error, Result, SqlState};
use crate::sql::statement::{ColumnDefinition, Constraint, CreateRelation, ObjectKind, Rule, Word};
use crate::sql::types::type_and_precision;

pub const CONSTRAINT_OPENINGS: [&str; 5] = ["constraint", "primary key", "unique", "check", "foreign key"];
const KEYS_AND_CHECKS: &str = "The constraints are PRIMARY KEY, UNIQUE, NOT NULL and CHECK.";
const CHECKED_AT_ONCE: &str = "Constraints are checked by each statement.";

impl Reader<'_> {
    /// Adds a column, a constraint or a watermark to `relation`.
    pub fn element(&mut self, relation: &mut CreateRelation) -> Result<()> {
        let span = self.span();
        self.refuse("CREATE …", &["like"], "List the columns.")?;
        if self.at("exclude using") || (self.at("exclude") && *self.peek_nth(1) == Token::LParen) {
            self.refuse("", &["exclude"], KEYS_AND_CHECKS)?;
        }
        if self.take("watermark for") {
            if relation.kind == ObjectKind::Table {
                let hint = "A table's rows can change at any time. Use a STREAM for events.";
                return Err(Error::unsupported("WATERMARK on a table", hint).at(span));
            }
            let column = self.word()?;
            self.expect("as")?;
            if relation.watermark.replace((column, Box::new(self.expression()?))).is_some() {
                return Err(Error::new(SqlState::SYNTAX_ERROR, "a stream can have only one watermark").at(span));
            }
        } else if CONSTRAINT_OPENINGS.iter().any(|words| self.at(words)) {
            let name = self.constraint_name()?;
            let constraint = self.constraint(relation.kind, name, None)?;
            relation.constraints.push(constraint.ok_or_else(|| self.unexpected())?);
        } else {
            let column = self.column_definition(relation.kind, &mut relation.constraints)?;
            relation.columns.push(column);
        }
        Ok(())
    }

    fn constraint_name(&mut self) -> Result<Option<Word>> {
        self.take("constraint").then(|| self.word()).transpose()
    }

    /// A key or a CHECK, if one comes next. It stands alone, or in the definition of `column`.
    fn constraint(
        &mut self,
        kind: ObjectKind,
        name: Option<Word>,
        column: Option<&Word>,
    ) -> Result<Option<Constraint>> {
        let span = self.span();
        self.refuse("", &["foreign key", "references", "exclude"], KEYS_AND_CHECKS)?;
        if kind == ObjectKind::Stream {
            let hint = "A stream is an append-only log. Use a TABLE for rows that have a key.";
            self.refuse("a stream with", &["primary key", "unique"], hint)?;
        }
        let rule = if self.take("check") {
            let condition = Box::new(self.parenthesized(Self::expression)?);
            Rule::Check { condition, column: column.map(|column| column.text.clone()) }
        } else if self.take("primary key") {
            Rule::PrimaryKey(self.key_columns(column)?)
        } else if self.take("unique") {
            self.refuse("UNIQUE", &["nulls not distinct"], "Make the columns NOT NULL.")?;
            self.take("nulls distinct");
            Rule::Unique(self.key_columns(column)?)
        } else {
            return Ok(None);
        };
        self.refuse("a constraint with", &["include", "with", "using index", "no inherit"], "Leave the clause out.")?;
        while self.take_any(&["not deferrable", "initially immediate"]).is_some() {}
        self.refuse("", &["deferrable", "initially deferred", "not valid"], CHECKED_AT_ONCE)?;
        Ok(Some(Constraint { name, span, rule }))
    }

    fn key_columns(&mut self, column: Option<&Word>) -> Result<Vec<Word>> {
        match column {
            Some(column) => Ok(vec![column.clone()]),
            None => self.parenthesized(|reader| reader.list(Self::word)),
        }
    }

    /// Its keys and CHECKs are added to `constraints`.
    pub fn column_definition(
        &mut self,
        kind: ObjectKind,
        constraints: &mut Vec<Constraint>,
    ) -> Result<ColumnDefinition> {
        let name = self.word()?;
        let generated_hint = "Write name type GENERATED ALWAYS AS (expression).";
        self.refuse("a column defined by", &["as"], generated_hint)?;
        let type_span = self.span();
        let (sql_type, precision) =
            type_and_precision(&self.delegate(Parser::parse_data_type)?).map_err(|error| error.at(type_span))?;
        let mut column =
            ColumnDefinition { name, sql_type, precision, not_null: false, default: None, generated: None };
        let mut nullability = None;
        loop {
            let span = self.span();
            let label = self.constraint_name()?;
            let is_labelled = label.is_some();
            if let Some(constraint) = self.constraint(kind, label, Some(&column.name))? {
                constraints.push(constraint);
                continue;
            }
            self.refuse("", &["collate"], "Text is ordered by its bytes.")?;
            let identities = ["generated always as identity", "generated by default"];
            self.refuse("", &identities, "There are no sequences: use uuid DEFAULT gen_random_uuid().")?;
            let conflict = if let Some(said) = self.take_any(&["not null", "null"]) {
                column.not_null = said == "not null";
                nullability
                    .replace(said)
                    .filter(|&before| before != said)
                    .map(|_| "conflicting NULL/NOT NULL declarations")
            } else if self.take("default") {
                // It stops short of a NOT NULL that follows.
                let precedence = PostgreSqlDialect {}.prec_value(Precedence::Is);
                let default = self.delegate(|parser| parser.parse_subexpr(precedence))?;
                column.default.replace(default).map(|_| "multiple default values specified")
            } else if self.take("generated") {
                self.expect("always as")?;
                let generated = self.parenthesized(Self::expression)?;
                self.refuse("GENERATED …", &["virtual"], generated_hint)?;
                self.take("stored");
                column.generated.replace(generated).map(|_| "multiple generation clauses specified")
            } else if is_labelled {
                return Err(self.unexpected());
            } else {
                return Ok(column);
            };
            let both = column.default.is_some() && column.generated.is_some();
            if let Some(conflict) = conflict.or(both.then_some("both default and generation expression specified")) {
                let message = format!("{conflict} for column \"{}\"", column.name.text);
                return Err(Error::new(SqlState::SYNTAX_ERROR, message).at(span));
            }
        }
    }
}
