//! CREATE and DROP.

use datafusion::sql::sqlparser::tokenizer::{Span, Token};

use super::reader::Reader;
use super::refusal;
use crate::error::{Error, Result, SqlState};
use crate::sql::access::RoleName;
use crate::sql::statement::{Continuous, CreateRelation, CreateView, ObjectKind, Statement};

pub const REMAKE: &str = "Drop it and create it again.";

impl Reader<'_> {
    /// Reads the kind of object that `verb`, which stands at `start`, acts on.
    pub fn object_kind(&mut self, verb: &str, start: Span) -> Result<ObjectKind> {
        match self.take_any(&["stream", "source", "table", "view", "sink", "subscription", "materialized"]) {
            Some("stream" | "source") => Ok(ObjectKind::Stream),
            Some("table") => Ok(ObjectKind::Table),
            Some("view") => Ok(ObjectKind::View),
            Some("sink") => Ok(ObjectKind::Sink),
            Some("subscription") => Ok(ObjectKind::Subscription),
            Some(_) => self.expect("view").map(|()| ObjectKind::MaterializedView),
            None => Err(match refusal::of_object(verb, |words| self.at(words)) {
                Some(refusal) => refusal.at(start),
                None => self.unexpected(),
            }),
        }
    }

    pub fn create(&mut self, start: Span) -> Result<Statement> {
        if let Some(said) = self.take_any(&["function", "or replace function"]) {
            return self.create_function(said != "function");
        }
        if self.take("or replace") {
            let kind = self.object_kind("CREATE", start)?;
            if !matches!(kind, ObjectKind::View | ObjectKind::MaterializedView) {
                return Err(Error::unsupported(format!("CREATE OR REPLACE of a {kind}"), REMAKE).at(start));
            }
            self.refuse("CREATE OR REPLACE …", &["if not exists"], "Write one or the other.")?;
            let view = self.create_view(kind == ObjectKind::MaterializedView)?;
            return Ok(Statement::CreateView(CreateView { or_replace: true, ..view }));
        }
        let lifetimes = ["temporary", "temp", "unlogged", "global", "local"];
        self.refuse("CREATE", &lifetimes, "Every relation is durable, and lasts until it is dropped.")?;
        if self.take("schema") {
            return self.create_schema();
        }
        if let Some(said) = self.take_any(&["index", "unique index"]) {
            return self.create_index(said != "index").map(Statement::CreateIndex);
        }
        let is_source = self.at("source");
        match self.object_kind("CREATE", start)? {
            kind @ (ObjectKind::Stream | ObjectKind::Table) => {
                let relation = self.create_relation(kind)?;
                if is_source && !relation.options.iter().any(|option| option.name.text == "connector") {
                    return Err(Error::new(SqlState::INVALID_OBJECT_DEFINITION, "a source needs a connector")
                        .with_hint("Add WITH (connector = '…'), or use CREATE STREAM and write to it.")
                        .at(start));
                }
                Ok(Statement::CreateRelation(relation))
            }
            kind @ (ObjectKind::Sink | ObjectKind::Subscription) => {
                self.create_consumer(kind).map(Statement::CreateConsumer)
            }
            kind => self.create_view(kind == ObjectKind::MaterializedView).map(Statement::CreateView),
        }
    }

    fn create_schema(&mut self) -> Result<Statement> {
        let if_not_exists = self.take("if not exists");
        let name = (!self.at("authorization")).then(|| self.word()).transpose()?;
        let owner = self.take("authorization").then(|| self.role_name()).transpose()?;
        let name = match (name, &owner) {
            (Some(name), _) => name,
            (None, Some(RoleName::Named(name))) => name.clone(),
            (None, _) => return Err(Error::unsupported("a schema named for the current user", "Write its name.")),
        };
        self.refuse("CREATE SCHEMA …", &["create", "grant"], "Make each relation with a statement of its own.")?;
        Ok(Statement::CreateSchema { name, if_not_exists, owner })
    }

    fn create_relation(&mut self, kind: ObjectKind) -> Result<CreateRelation> {
        let context = format!("CREATE {} …", kind.to_string().to_uppercase());
        let fill = "Create it, then fill it with INSERT … SELECT; or use CREATE MATERIALIZED VIEW.";
        let mut relation = CreateRelation {
            kind,
            if_not_exists: self.take("if not exists"),
            name: self.name()?,
            columns: Vec::new(),
            constraints: Vec::new(),
            watermark: None,
            options: Vec::new(),
        };
        self.refuse(&context, &["as"], fill)?;
        self.refuse(&context, &["of", "partition of"], "List the columns.")?;
        self.parenthesized(|reader| reader.list(|reader| reader.element(&mut relation)))?;
        self.refuse(&context, &["partition by", "inherits", "using"], "Leave the clause out.")?;
        relation.options = self.with_connector_options()?;
        self.refuse(&context, &["on commit", "tablespace"], "Leave the clause out.")?;
        Ok(relation)
    }

    pub fn create_view(&mut self, materialized: bool) -> Result<CreateView> {
        let if_not_exists = self.take("if not exists");
        let name = self.name()?;
        let columns = self.column_names()?;
        let options = self.with_options()?;
        self.expect("as")?;
        let start = self.span();
        let query = self.query()?;
        let query_text = self.text_since(start);
        if !materialized {
            self.refuse("CREATE VIEW …", &["emit"], "Use CREATE MATERIALIZED VIEW.")?;
            let checks = ["with check option", "with local check option", "with cascaded check option"];
            self.refuse("CREATE VIEW …", &checks, "Views cannot be written to.")?;
        }
        let body = Continuous { query, emit: self.emit()?.unwrap_or_default() };
        if self.at("with") && *self.peek_nth(1) == Token::LParen {
            return Err(self.unexpected().with_hint("A view's options come before AS."));
        }
        if materialized {
            self.refuse(
                "",
                &["with no data"],
                "A materialized view starts from the rows so far, and stays up to date.",
            )?;
            self.take("with data");
        }
        Ok(CreateView { materialized, or_replace: false, name, if_not_exists, columns, options, body, query_text })
    }

    pub fn drop(&mut self, start: Span) -> Result<Statement> {
        if self.take("schema") {
            let if_exists = self.take("if exists");
            return Ok(Statement::DropSchema { if_exists, names: self.list(Self::word)?, cascade: self.cascade() });
        }
        if self.take("function") {
            let (if_exists, names) = (self.take("if exists"), self.list(Self::function_name)?);
            return Ok(Statement::DropFunction { if_exists, names, cascade: self.cascade() });
        }
        if self.take("index") {
            return self.drop_index();
        }
        let kind = self.object_kind("DROP", start)?;
        let if_exists = self.take("if exists");
        Ok(Statement::Drop { kind, if_exists, names: self.list(Self::name)?, cascade: self.cascade() })
    }

    pub fn cascade(&mut self) -> bool {
        self.take_any(&["cascade", "restrict"]) == Some("cascade")
    }
}
