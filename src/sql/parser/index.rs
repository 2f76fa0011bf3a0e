//! CREATE INDEX and DROP INDEX.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use crate::error::{Error, Result};
use crate::sql::statement::{CreateIndex, Statement, Word};

const LEAVE_OUT: &str = "Leave the clause out.";

impl Reader<'_> {
    pub fn create_index(&mut self, unique: bool) -> Result<CreateIndex> {
        let (concurrently, if_not_exists) = (self.take("concurrently"), self.take("if not exists"));
        let name = (if_not_exists || !self.at("on")).then(|| self.word()).transpose()?;
        self.expect("on")?;
        let relation = self.name_without_heirs()?;
        if self.take("using") && !self.take("btree") {
            let Word { text, span } = self.word()?;
            return Err(Error::unsupported(format!("an index USING {text}"), "Every index is a btree.").at(span));
        }
        let (columns, orders) = self.parenthesized(|reader| reader.list(Self::index_column))?.into_iter().unzip();
        self.refuse("CREATE INDEX …", &["include", "nulls not distinct"], LEAVE_OUT)?;
        self.take("nulls distinct");
        if let Some(option) = self.with_options()?.iter().find(|option| option.name.text != "fillfactor") {
            return Err(
                Error::unsupported(format!("the index option {}", option.name.text), LEAVE_OUT).at(option.name.span)
            );
        }
        self.refuse("CREATE INDEX …", &["tablespace", "where"], LEAVE_OUT)?;
        Ok(CreateIndex { name, if_not_exists, unique, concurrently, relation, columns, orders })
    }

    fn index_column(&mut self) -> Result<(Word, String)> {
        if *self.peek() == Token::LParen || *self.peek_nth(1) == Token::LParen {
            let hint = "Index a generated column, or a column of a materialized view.";
            return Err(Error::unsupported("an index on an expression", hint).at(self.span()));
        }
        let column = self.word()?;
        if self.peek_word().is_some() && !["asc", "desc", "nulls"].iter().any(|word| self.at(word)) {
            return Err(Error::unsupported("a collation or an operator class in an index", LEAVE_OUT).at(self.span()));
        }
        let descends = self.take_any(&["asc", "desc"]) == Some("desc");
        let nulls = self.take_any(&["nulls first", "nulls last"]).filter(|nulls| (*nulls == "nulls first") != descends);
        let words = descends.then_some("desc").into_iter().chain(nulls);
        Ok((column, words.map(|words| format!(" {}", words.to_uppercase())).collect()))
    }

    pub fn drop_index(&mut self) -> Result<Statement> {
        // It never keeps a reader waiting, nor a writer for longer than its transaction; and nothing depends on an index.
        self.take("concurrently");
        let (if_exists, names) = (self.take("if exists"), self.list(Self::name)?);
        self.cascade();
        Ok(Statement::DropIndex { names, if_exists })
    }
}
