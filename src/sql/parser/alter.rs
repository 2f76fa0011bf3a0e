//! ALTER.

use datafusion::sql::sqlparser::tokenizer::{Span, Token};

use super::columns::CONSTRAINT_OPENINGS;
use super::define::REMAKE;
use super::reader::Reader;
use crate::error::{Error, Result};
use crate::sql::access::Objects;
use crate::sql::statement::{AlterAction, Constraint, Dropping, ObjectKind, Rule, Statement};

const AT_CREATION: &str = "Declare it when the relation is created.";

impl Reader<'_> {
    pub fn alter(&mut self, start: Span) -> Result<Statement> {
        let kind = self.object_kind("ALTER", start)?;
        let if_exists = self.take("if exists");
        let names = self.list(Self::name_without_heirs)?;
        if names.len() > 1 && !self.at("set") && !self.at("reset") {
            let hint = "Alter one at a time. Only SET and RESET take several.";
            return Err(Error::unsupported("this ALTER of several relations", hint).at(names[1].span));
        }
        if self.at("owner") {
            return Ok(Statement::Access(Box::new(self.owner(Objects::Relations(kind, names), if_exists)?)));
        }
        let name = names[0].clone();
        if if_exists {
            self.refuse("ALTER … IF EXISTS …", &["advance watermark"], "Leave IF EXISTS out.")?;
        }
        if kind == ObjectKind::Stream && self.take("advance") {
            self.expect("watermark to")?;
            return Ok(Statement::AdvanceWatermark { stream: name, to: Box::new(self.expression()?) });
        }
        if kind == ObjectKind::MaterializedView && !if_exists && self.take("replan") {
            return Ok(Statement::Replan(name));
        }
        if kind == ObjectKind::MaterializedView && !if_exists && self.take("repair") {
            return Ok(Statement::Repair(name));
        }
        let actions = self.list(|reader| reader.alter_action(kind))?;
        Ok(Statement::Alter { kind, names, if_exists, actions })
    }

    fn alter_action(&mut self, kind: ObjectKind) -> Result<AlterAction> {
        self.refuse("ALTER …,", &["owner to"], "Give it a statement of its own.")?;
        self.refuse("ALTER …", &["set schema", "set tablespace", "rename constraint", "replica identity"], REMAKE)?;
        if self.take("rename to") {
            return self.word().map(AlterAction::Rename);
        }
        if self.take("rename") {
            self.take("column");
            let from = self.word()?;
            self.expect("to")?;
            return Ok(AlterAction::RenameColumn { from, to: self.word()? });
        }
        if self.take("reset") {
            return self.parenthesized(|reader| reader.list(Self::dotted_label)).map(AlterAction::Reset);
        }
        if matches!(kind, ObjectKind::View | ObjectKind::MaterializedView) {
            self.refuse(
                "ALTER VIEW …",
                &["add column", "add", "drop column", "drop", "alter column", "alter"],
                REMAKE,
            )?;
        }
        if self.take("add") {
            return self.add(kind);
        }
        match self.take_any(&["drop constraint", "drop column", "drop", "alter"]) {
            Some("drop constraint") => return self.dropping().map(AlterAction::DropConstraint),
            Some("alter") => return self.alter_column(),
            Some(_) => return self.dropping().map(AlterAction::DropColumn),
            None => {}
        }
        self.expect("set")?;
        self.connector_options().map(AlterAction::Set)
    }

    fn dropping(&mut self) -> Result<Dropping> {
        Ok(Dropping { if_exists: self.take("if exists"), name: self.word()?, cascade: self.cascade() })
    }

    fn alter_column(&mut self) -> Result<AlterAction> {
        self.take("column");
        let column = self.word()?;
        let others = ["type", "set data type", "set default", "drop default", "set not null", "drop not null"];
        let hint = "Add a new column, fill it in with UPDATE, and drop the old one.";
        self.refuse("ALTER COLUMN …", &[&others[..], &["add", "set", "drop", "reset"]].concat(), hint)?;
        self.expect("restart")?;
        let has_value = self.take("with") || !(self.at_end_of_statement() || *self.peek() == Token::Comma);
        Ok(AlterAction::Restart { column, value: has_value.then(|| self.integer()).transpose()? })
    }

    fn add(&mut self, kind: ObjectKind) -> Result<AlterAction> {
        let key = |constraint: Constraint| match constraint.rule {
            Rule::Check { .. } => Err(Error::unsupported("adding a CHECK", AT_CREATION).at(constraint.span)),
            _ => Ok(constraint),
        };
        if CONSTRAINT_OPENINGS.iter().any(|words| self.at(words)) {
            return self.table_constraint(kind).and_then(key).map(AlterAction::AddKey);
        }
        self.refuse("ALTER … ADD", &["watermark for"], AT_CREATION)?;
        self.take("column");
        let (if_not_exists, mut constraints) = (self.take("if not exists"), Vec::new());
        let column = Box::new(self.column_definition(kind, &mut constraints)?);
        if column.generated.is_some() {
            return Err(Error::unsupported("ADD COLUMN … GENERATED", AT_CREATION).at(column.name.span));
        }
        Ok(AlterAction::AddColumn {
            column,
            if_not_exists,
            keys: constraints.into_iter().map(key).collect::<Result<_>>()?,
        })
    }
}
