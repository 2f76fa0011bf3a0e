//! What stands between the parentheses of CREATE STREAM and CREATE TABLE.

use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use crate::catalog::Identity;
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};
use crate::sql::statement::{ColumnDefinition, Constraint, CreateRelation, ObjectKind, Rule, SequenceOptions, Word};
use crate::sql::types::type_and_precision;

pub const CONSTRAINT_OPENINGS: [&str; 5] = ["constraint", "primary key", "unique", "check", "foreign key"];
static SERIALS: [(&str, SqlType); 6] = [
    ("smallserial", SqlType::SmallInt),
    ("serial2", SqlType::SmallInt),
    ("serial", SqlType::Integer),
    ("serial4", SqlType::Integer),
    ("bigserial", SqlType::BigInt),
    ("serial8", SqlType::BigInt),
];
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
            relation.constraints.push(self.table_constraint(relation.kind)?);
        } else {
            let column = self.column_definition(relation.kind, &mut relation.constraints)?;
            relation.columns.push(column);
        }
        Ok(())
    }

    pub fn table_constraint(&mut self, kind: ObjectKind) -> Result<Constraint> {
        let name = self.constraint_name()?;
        self.constraint(kind, name, None)?.ok_or_else(|| self.unexpected())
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
            None => {
                self.refuse("a constraint with", &["using index"], "Name the columns.")?;
                self.parenthesized(|reader| reader.list(Self::word))
            }
        }
    }

    fn identity(&mut self, identity: Identity) -> Result<SequenceOptions> {
        let mut options = SequenceOptions { identity: Some(identity), ..SequenceOptions::default() };
        let has_options = self.take_token(&Token::LParen);
        while has_options && !self.take_token(&Token::RParen) {
            let (span, hint) = (self.span(), "The options are START, INCREMENT, MINVALUE and MAXVALUE.");
            self.refuse("an identity with", &["cycle", "sequence name", "owned by", "as"], hint)?;
            let names = ["start with", "start", "increment by", "increment", "minvalue", "maxvalue", "cache"];
            let option = match self.take_any(&names) {
                Some("start with" | "start") => &mut options.start,
                Some("increment by" | "increment") => &mut options.increment,
                Some("minvalue") => &mut options.min,
                Some("maxvalue") => &mut options.max,
                Some(_) if self.integer()? == 1 => continue,
                Some(_) => return Err(Error::unsupported("an identity with CACHE", hint).at(span)),
                None if self.take_any(&["no minvalue", "no maxvalue", "no cycle"]).is_some() => continue,
                None => return Err(self.unexpected()),
            };
            if option.replace(self.integer()?).is_some() {
                return Err(Error::new(SqlState::SYNTAX_ERROR, "conflicting or redundant options").at(span));
            }
        }
        Ok(options)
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
        let serial = SERIALS.iter().find(|(name, _)| self.take(name));
        let (sql_type, precision) = match serial {
            Some((_, sql_type)) => (sql_type.clone(), None),
            None => {
                type_and_precision(&self.delegate(Parser::parse_data_type)?).map_err(|error| error.at(type_span))?
            }
        };
        let sequence = serial.map(|_| SequenceOptions::default());
        let mut column =
            ColumnDefinition { name, sql_type, precision, not_null: false, default: None, generated: None, sequence };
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
            } else if let Some(said) =
                self.take_any(&["generated always as identity", "generated by default as identity"])
            {
                let identity = if said.contains("always") { Identity::Always } else { Identity::ByDefault };
                column.sequence.replace(self.identity(identity)?).map(|_| "multiple identity specifications")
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
            let both = match (&column.default, &column.generated, &column.sequence) {
                (Some(_), Some(_), _) => Some("both default and generation expression specified"),
                (Some(_), _, Some(_)) => Some("both default and identity specified"),
                (_, Some(_), Some(_)) => Some("both identity and generation expression specified"),
                (.., Some(_)) if nullability == Some("null") => Some("conflicting NULL/NOT NULL declarations"),
                _ => None,
            };
            if let Some(conflict) = conflict.or(both) {
                let message = format!("{conflict} for column \"{}\"", column.name.text);
                return Err(Error::new(SqlState::SYNTAX_ERROR, message).at(span));
            }
        }
    }
}
