//! The types that only PostgreSQL's catalog has.
//!
//! Each is held as a [plain](SqlType::plain) type, and to functions and operators it is that type. No stored column has
//! one: they reach only a SELECT's result and a statement's parameters, where drivers ask for them by OID.

use serde::{Deserialize, Serialize};

use super::SqlType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CatalogType {
    /// Less than 2³¹.
    Oid,
    Name,
    /// `"char"`, which is one character or none.
    Letter,
    RegClass,
    RegType,
    RegProc,
    RegProcedure,
    RegNamespace,
    RegRole,
    Int2Vector,
    OidVector,
    /// An array's element and its number, as the text `(x,n)`.
    Record,
}

impl CatalogType {
    /// Each with its name, its OID and the OID of an array of it.
    pub const ALL: [(Self, &str, u32, u32); 12] = [
        (Self::Oid, "oid", 26, 1028),
        (Self::Name, "name", 19, 1003),
        (Self::Letter, "char", 18, 1002),
        (Self::RegClass, "regclass", 2205, 2210),
        (Self::RegType, "regtype", 2206, 2211),
        (Self::RegProc, "regproc", 24, 1008),
        (Self::RegProcedure, "regprocedure", 2202, 2207),
        (Self::RegNamespace, "regnamespace", 4089, 4090),
        (Self::RegRole, "regrole", 4096, 4097),
        (Self::Int2Vector, "int2vector", 22, 1006),
        (Self::OidVector, "oidvector", 30, 1013),
        (Self::Record, "record", 2249, 2287),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub(super) fn oid(self, of_array: bool) -> u32 {
        let (_, _, oid, array_oid) = Self::ALL[self as usize];
        if of_array { array_oid } else { oid }
    }

    /// An OID whose text is the name of its object.
    pub fn is_reference(self) -> bool {
        self.name().starts_with("reg")
    }

    /// An array that is numbered from 0, and whose text has spaces between its elements.
    pub fn is_vector(self) -> bool {
        matches!(self, Self::Int2Vector | Self::OidVector)
    }
}

impl SqlType {
    /// The catalog's type that this is, or is an array of.
    pub fn catalog_type(&self) -> Option<CatalogType> {
        match self {
            Self::Catalog(kind) => Some(*kind),
            Self::Array(element) => element.catalog_type(),
            _ => None,
        }
    }

    /// The type that holds its values: itself, unless it is one of the catalog's.
    pub fn plain(&self) -> Self {
        match self {
            Self::Catalog(CatalogType::Name | CatalogType::Letter | CatalogType::Record) => Self::Text,
            Self::Catalog(CatalogType::Int2Vector) => Self::Array(Box::new(Self::SmallInt)),
            Self::Catalog(CatalogType::OidVector) => Self::Array(Box::new(Self::Integer)),
            Self::Catalog(_) => Self::Integer,
            Self::Array(element) => Self::Array(Box::new(element.plain())),
            other => other.clone(),
        }
    }
}
