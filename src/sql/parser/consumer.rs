//! CREATE SINK, CREATE SUBSCRIPTION and ACK.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use super::tokens::is_word;
use super::{parse_query, quote_name};
use crate::error::Result;
use crate::sql::statement::{Continuous, CreateConsumer, CreateView, ObjectKind, Statement};

impl Reader<'_> {
    pub fn create_consumer(&mut self, kind: ObjectKind) -> Result<CreateConsumer> {
        let (if_not_exists, name) = (self.take("if not exists"), self.name()?);
        let is_sink = kind == ObjectKind::Sink;
        self.refuse("CREATE SINK …", &["into"], "Make a materialized view, or give a connector.")?;
        self.refuse("CREATE SUBSCRIPTION …", &["connection"], "Make a table WITH (connector = 'postgres').")?;
        let (relation, query, query_text) = if is_sink && self.take("as") {
            let start = self.span();
            (None, self.query()?, self.text_since(start))
        } else {
            let form =
                if is_sink { "SINK name FROM relation, or AS a query," } else { "SUBSCRIPTION name ON relation" };
            self.expect(if is_sink { "from" } else { "on" })
                .map_err(|error| error.with_hint(format!("Write CREATE {form} and then WITH (…).")))?;
            let relation = self.name()?;
            let parts = Vec::from_iter(relation.schema.iter().chain([&relation.name]).map(|part| quote_name(part)));
            let text = format!("SELECT * FROM {}", parts.join("."));
            (Some(relation), parse_query(&text)?, text)
        };
        let body = Continuous { query, emit: self.emit()?.unwrap_or_default() };
        // The tokens have this semicolon, so that the options are not read as part of the query.
        if is_word(self.peek_nth(1), "with") && *self.peek_nth(2) == Token::LParen {
            self.take_token(&Token::SemiColon);
        }
        let options = self.with_connector_options()?;
        if self.at("emit") {
            return Err(self.unexpected().with_hint("EMIT comes before WITH."));
        }
        let (materialized, or_replace, columns) = (false, false, Vec::new());
        let view = CreateView { materialized, or_replace, name, if_not_exists, columns, options, body, query_text };
        Ok(CreateConsumer { kind, relation, view })
    }

    pub fn acknowledge(&mut self) -> Result<Statement> {
        Ok(Statement::Acknowledge { subscription: self.name()?, up_to: self.number_after("UP TO")? })
    }
}
