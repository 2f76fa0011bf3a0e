//! How the protocol describes a type: PostgreSQL's OID, modifier and size.

use super::{CatalogType, SqlType};

/// Each type, its OID, and the OID of an array of it.
static OIDS: [(SqlType, u32, u32); 20] = [
    (SqlType::Boolean, 16, 1000),
    (SqlType::SmallInt, 21, 1005),
    (SqlType::Integer, 23, 1007),
    (SqlType::BigInt, 20, 1016),
    (SqlType::Real, 700, 1021),
    (SqlType::Double, 701, 1022),
    (SqlType::BARE_NUMERIC, 1700, 1231),
    (SqlType::Text, 25, 1009),
    (SqlType::Varchar(None), 1043, 1015),
    (SqlType::Bytea, 17, 1001),
    (SqlType::Date, 1082, 1182),
    (SqlType::Time, 1083, 1183),
    (SqlType::Timestamp, 1114, 1115),
    (SqlType::TimestampTz, 1184, 1185),
    (SqlType::Interval, 1186, 1187),
    (SqlType::Uuid, 2950, 2951),
    (SqlType::Json, 114, 199),
    (SqlType::Jsonb, 3802, 3807),
    (SqlType::Char(None), 1042, 1014),
    // Drivers also send strings as `name`.
    (SqlType::Text, 19, 1003),
];

/// A modifier counts the four bytes of a value's length.
const MODIFIER_BASE: i32 = 4;

impl SqlType {
    pub fn oid(&self) -> u32 {
        let (element, is_array) = if let Self::Array(element) = self { (&**element, true) } else { (self, false) };
        if let Self::Catalog(kind) = element {
            return kind.oid(is_array);
        }
        let entry = OIDS.iter().find(|(listed, ..)| std::mem::discriminant(listed) == std::mem::discriminant(element));
        let (_, oid, array_oid) = entry.expect("every element type is listed");
        if is_array { *array_oid } else { *oid }
    }

    pub fn from_oid(oid: u32) -> Option<Self> {
        let (element, element_oid, _) = OIDS.iter().find(|entry| oid == entry.1 || oid == entry.2)?;
        Some(if oid == *element_oid { element.clone() } else { Self::Array(Box::new(element.clone())) })
    }

    /// The length, or the precision and scale; -1 for none.
    pub fn modifier(&self) -> i32 {
        match self {
            &Self::BARE_NUMERIC => -1,
            Self::Numeric { precision, scale } => (i32::from(*precision) << 16 | i32::from(*scale)) + MODIFIER_BASE,
            Self::Varchar(Some(length)) | Self::Char(Some(length)) => MODIFIER_BASE.saturating_add_unsigned(*length),
            Self::Array(element) => element.modifier(),
            _ => -1,
        }
    }

    /// The bytes in a value; -1 if that varies.
    pub fn size(&self) -> i16 {
        match self {
            Self::Boolean => 1,
            Self::SmallInt => 2,
            Self::Integer | Self::Real | Self::Date => 4,
            Self::BigInt | Self::Double | Self::Time | Self::Timestamp | Self::TimestampTz => 8,
            Self::Interval | Self::Uuid => 16,
            Self::Catalog(CatalogType::Letter) => 1,
            Self::Catalog(CatalogType::Name) => 64,
            Self::Catalog(_) => self.plain().size(),
            _ => -1,
        }
    }
}
