//! A sink that is given every column of every change, as any is, and keeps nothing.

use async_trait::async_trait;

use super::Sink;
use crate::data::Changes;
use crate::error::Result;

pub struct Blackhole;

#[async_trait]
impl Sink for Blackhole {
    async fn write(&mut self, _: &Changes) -> Result<()> {
        Ok(())
    }
}
