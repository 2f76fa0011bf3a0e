//! Statements about the session: transactions, SET, RESET and SHOW.

use datafusion::sql::sqlparser::tokenizer::{Span, Token};

use super::quote_name;
use super::reader::Reader;
use crate::error::Result;
use crate::sql::statement::{Listing, Statement, Word};

/// The settings that have a phrase of their own.
const PHRASES: [(&str, &str); 3] = [
    ("time zone", "timezone"),
    ("transaction isolation level", "transaction_isolation"),
    ("session authorization", "session_authorization"),
];

fn set(name: &str, span: Span, value: Option<String>, local: bool) -> Statement {
    Statement::Set { name: Word { text: name.to_owned(), span }, value, local, tag: "SET" }
}

impl Reader<'_> {
    pub fn begin(&mut self) -> Result<Statement> {
        self.take_any(&["work", "transaction"]);
        Ok(Statement::Begin { read_only: self.transaction_modes()? })
    }

    /// Whether they say READ ONLY or READ WRITE. The other modes that we take are the ones that always hold.
    fn transaction_modes(&mut self) -> Result<Option<bool>> {
        let mut read_only = None;
        while !self.at_end_of_statement() {
            if self.take("isolation level") {
                let hint = "Use READ COMMITTED: each statement reads all its relations at one position.";
                self.refuse("isolation level", &["repeatable read", "serializable"], hint)?;
                self.take_any(&["read committed", "read uncommitted"]).ok_or_else(|| self.unexpected())?;
            } else if let Some(access) = self.take_any(&["read only", "read write"]) {
                read_only = Some(access == "read only");
            } else if self.take_any(&["deferrable", "not deferrable"]).is_none() {
                return Err(self.unexpected());
            }
            if self.take_token(&Token::Comma) && self.at_end_of_statement() {
                return Err(self.unexpected());
            }
        }
        Ok(read_only)
    }

    pub fn end_transaction(&mut self, statement: Statement) -> Result<Statement> {
        self.take_any(&["work", "transaction"]);
        if matches!(statement, Statement::Rollback) && self.take("to") {
            return self.savepoint_name().map(Statement::RollbackTo);
        }
        self.refuse("COMMIT or ROLLBACK", &["prepared"], super::refusal::WHOLE_TRANSACTIONS)?;
        self.refuse("", &["and chain"], "Start the next transaction with BEGIN.")?;
        self.take("and no chain");
        Ok(statement)
    }

    pub fn savepoint_name(&mut self) -> Result<Word> {
        if matches!(self.peek_nth(1), Token::Word(_)) {
            self.expect("savepoint")?;
        }
        self.word()
    }

    pub fn set(&mut self) -> Result<Statement> {
        let span = self.span();
        if self.take("session characteristics") {
            self.expect("as transaction")?;
            return self.set_transaction("default_transaction", span, false);
        }
        let is_scope = !self.at("session authorization") && matches!(self.peek_nth(1), Token::Word(_));
        let local = is_scope && self.take_any(&["local", "session"]) == Some("local");
        let span = self.span();
        let is_assignment = self.at("role to") || *self.peek_nth(1) == Token::Eq;
        if !is_assignment && let Some(words) = self.take_any(&["session authorization", "role"]) {
            let role = (!self.take("default")).then(|| self.value()).transpose()?;
            return Ok(set(&words.replace(' ', "_"), span, role, local));
        }
        self.refuse("SET", &["constraints"], "Constraints are checked by each statement.")?;
        self.refuse("SET", &["transaction snapshot"], "Each statement reads the newest position.")?;
        if self.take("transaction") {
            return self.set_transaction("transaction", span, true);
        }
        if self.take("time zone") {
            return Ok(set("timezone", span, self.time_zone()?, local));
        }
        if self.take("names") {
            let is_default = self.at_end_of_statement() || self.take("default");
            return Ok(set("client_encoding", span, (!is_default).then(|| self.value()).transpose()?, local));
        }
        if self.take("schema") {
            return Ok(set("search_path", span, Some(quote_name(&self.string()?)), local));
        }
        let name = self.dotted_label()?;
        self.refuse("SET …", &["from current"], "Write the value.")?;
        if !self.take_token(&Token::Eq) {
            self.expect("to")?;
        }
        let are_names = name.text.eq_ignore_ascii_case("search_path");
        let item = |reader: &mut Self| reader.value().map(|text| if are_names { quote_name(&text) } else { text });
        let value = if self.take("default") { None } else { Some(self.list(item)?.join(", ")) };
        Ok(Statement::Set { name, value, local, tag: "SET" })
    }

    fn set_transaction(&mut self, prefix: &str, span: Span, local: bool) -> Result<Statement> {
        if self.at_end_of_statement() {
            return Err(self.unexpected());
        }
        let (name, value) = match self.transaction_modes()? {
            Some(read_only) => ("read_only", if read_only { "on" } else { "off" }),
            None => ("isolation", "read committed"),
        };
        Ok(set(&format!("{prefix}_{name}"), span, Some(value.to_owned()), local))
    }

    fn time_zone(&mut self) -> Result<Option<String>> {
        if self.take_any(&["default", "local"]).is_some() {
            return Ok(None);
        }
        if !self.take("interval") {
            return self.value().map(Some);
        }
        let offset = self.string()?;
        let is_hours = self.take_any(&["hour to minute", "hour"]).is_some() && offset.parse::<f64>().is_ok();
        Ok(Some(if is_hours { offset } else { format!("interval '{offset}'") }))
    }

    /// No name means ALL.
    fn setting_name(&mut self) -> Result<Option<Word>> {
        let span = self.span();
        match PHRASES.iter().find(|(phrase, _)| self.take(phrase)) {
            Some(&(_, name)) => Ok(Some(Word { text: name.to_owned(), span })),
            None if self.take("all") => Ok(None),
            None => self.dotted_label().map(Some),
        }
    }

    pub fn reset(&mut self) -> Result<Statement> {
        let reset = |name| Statement::Set { name, value: None, local: false, tag: "RESET" };
        Ok(self.setting_name()?.map_or(Statement::ResetAll, reset))
    }

    pub fn show(&mut self) -> Result<Statement> {
        let listings = [
            ("streams", Listing::Streams),
            ("sources", Listing::Sources),
            ("tables", Listing::Tables),
            ("views", Listing::Views),
            ("materialized views", Listing::MaterializedViews),
            ("sinks", Listing::Sinks),
            ("subscriptions", Listing::Subscriptions),
            ("functions", Listing::Functions),
            ("secrets", Listing::Secrets),
        ];
        if let Some(&(_, listing)) = listings.iter().find(|(words, _)| self.take(words)) {
            return Ok(Statement::ShowObjects(listing));
        }
        if self.take("privileges") {
            return Ok(Statement::ShowPrivileges);
        }
        let start = self.span();
        if self.take("create all") {
            return Ok(Statement::ShowCreateAll);
        }
        if self.take("create function") {
            return self.function_name().map(Statement::ShowCreateFunction);
        }
        if self.take("create") {
            return Ok(Statement::ShowCreate { kind: self.object_kind("SHOW CREATE", start)?, name: self.name()? });
        }
        let others = ["columns", "databases", "schemas"];
        self.refuse("SHOW", &others, "Use SHOW STREAMS, TABLES, VIEWS or MATERIALIZED VIEWS, or SHOW CREATE.")?;
        self.setting_name().map(Statement::Show)
    }

    pub fn deallocate(&mut self) -> Result<Statement> {
        self.take("prepare");
        self.word_or_all().map(Statement::Deallocate)
    }

    pub fn discard(&mut self) -> Result<Statement> {
        // There are no cached plans, sequences or temporary relations to forget.
        match self.take_any(&["all", "plans", "sequences", "temp", "temporary"]) {
            Some("all") => Ok(Statement::DiscardAll),
            Some("plans") => Ok(Statement::NoWork("DISCARD PLANS")),
            Some("sequences") => Ok(Statement::NoWork("DISCARD SEQUENCES")),
            Some(_) => Ok(Statement::NoWork("DISCARD TEMP")),
            None => Err(self.unexpected()),
        }
    }
}
