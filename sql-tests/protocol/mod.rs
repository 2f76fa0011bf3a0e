//! The protocol, message by message and through a real driver.

mod copy;
mod driver;
mod extended;
mod interrupts;
mod simple;
mod startup;

use crate::harness::{Client, Reply, cstring};

/// The messages of the extended protocol, with text values.
pub trait Extended {
    fn parse(&mut self, statement: &str, sql: &str, oids: &[u32]);
    fn bind(&mut self, portal: &str, statement: &str, values: &[&str]);
    fn execute(&mut self, portal: &str, rows_max: u32);
    fn sync(&mut self) -> Reply;

    /// Parses, binds and executes, all unnamed.
    fn submit(&mut self, sql: &str, values: &[&str]) {
        self.parse("", sql, &[]);
        self.bind("", "", values);
        self.execute("", 0);
    }
}

impl Extended for Client {
    fn parse(&mut self, statement: &str, sql: &str, oids: &[u32]) {
        let mut body = [cstring(statement), cstring(sql), (oids.len() as u16).to_be_bytes().into()].concat();
        body.extend(oids.iter().flat_map(|oid| oid.to_be_bytes()));
        self.send('P', &body);
    }

    fn bind(&mut self, portal: &str, statement: &str, values: &[&str]) {
        let mut body =
            [cstring(portal), cstring(statement), vec![0, 0], (values.len() as u16).to_be_bytes().into()].concat();
        for value in values {
            body.extend((value.len() as u32).to_be_bytes().into_iter().chain(value.bytes()));
        }
        body.extend([0, 0]);
        self.send('B', &body);
    }

    fn execute(&mut self, portal: &str, rows_max: u32) {
        self.send('E', &[cstring(portal), rows_max.to_be_bytes().into()].concat());
    }

    fn sync(&mut self) -> Reply {
        self.send('S', &[]);
        self.reply()
    }
}
