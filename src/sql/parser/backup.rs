//! The two statements that `weir backup` sends.

use super::reader::Reader;
use crate::error::Result;
use crate::sql::statement::BackupStep;

impl Reader<'_> {
    pub fn backup(&mut self) -> Result<BackupStep> {
        if self.take("start") {
            return Ok(BackupStep::Start);
        }
        self.expect("read").map_err(|error| error.with_hint("To take a backup, run the command weir backup."))?;
        let file = self.string()?;
        let mut number = |word: &str| self.expect(word).and_then(|()| self.whole_number(&word.to_uppercase()));
        Ok(BackupStep::Read { file, bytes: number("from")?..number("to")?, rate: number("rate")? })
    }
}
