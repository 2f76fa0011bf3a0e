//! Every object of one version of the catalog, by OID.
//!
//! No OID is stored. A relation's or a function's follows from its id, so it outlives restarts and renames and is never
//! used again. What has no id (a schema, a constraint, a key's index, a sequence) gets a hash of its name and of its relation's id,
//! from a range of its own. Of two that collide, the later takes the next free number.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::procedures::Procedure;
use super::{Builtin, INFORMATION_SCHEMA, PG_CATALOG};
use crate::catalog::{Catalog, DEFAULT_SCHEMA, Definition, FIRST_USER_OID, Object, SYSTEM_SCHEMA, SystemRelation};
use crate::plan::RelationId;

const FIRST_HASHED_OID: i32 = 1 << 30;
const FIRST_SYSTEM_OID: i32 = 13_100;
const FIXED_SCHEMAS: [(&str, i32); 4] =
    [(PG_CATALOG, 11), (DEFAULT_SCHEMA, 2200), (INFORMATION_SCHEMA, 13_000), (SYSTEM_SCHEMA, 13_001)];

/// A row of `pg_class`.
pub struct Class {
    pub oid: i32,
    pub schema: String,
    pub name: String,
    pub origin: Origin,
    /// The relation that it is, or is a part of, unless it is the server's own.
    relation: Option<RelationId>,
    pub constraints: Vec<Constraint>,
    /// Their OIDs.
    pub indexes: Vec<i32>,
    /// The OID of the sequence of each column that has one.
    pub sequences: BTreeMap<usize, i32>,
}

pub enum Origin {
    Defined(Arc<Definition>),
    System(SystemRelation),
    Builtin(&'static Builtin),
    Index(Index),
    /// The counter of a serial or an identity column.
    Sequence,
}

pub struct Index {
    pub relation: (i32, Arc<Definition>),
    pub columns: Vec<usize>,
    /// What follows each column's name, such as ` DESC`.
    pub orders: Vec<String>,
    pub is_unique: bool,
    pub is_primary: bool,
}

pub struct Constraint {
    pub oid: i32,
    pub name: String,
    pub rule: Rule,
}

pub enum Rule {
    /// With the OID of its index.
    Key(i32),
    Check(String),
}

#[derive(Default)]
pub struct Directory {
    pub schemas: BTreeMap<String, i32>,
    pub classes: BTreeMap<i32, Class>,
    pub procedures: BTreeMap<i32, Procedure>,
    /// By name: each schema that has a class of it, with that.
    named: HashMap<String, Vec<(i32, i32)>>,
    /// The class that has each constraint.
    constrained: HashMap<i32, i32>,
    hashed: HashSet<i32>,
}

/// Keeps the last directory, so that one is made for a change of the catalog and not for each query.
#[derive(Default)]
pub struct Directories(Mutex<(Weak<Catalog>, Arc<Directory>)>);

impl Directories {
    pub(super) fn of(&self, catalog: &Arc<Catalog>) -> Arc<Directory> {
        let mut last = self.0.lock();
        if last.0.as_ptr() != Arc::as_ptr(catalog) {
            *last = (Arc::downgrade(catalog), Arc::new(Directory::new(catalog)));
        }
        last.1.clone()
    }
}

/// Where the search for the OID of a part of `relation` starts.
pub fn hashed_oid(relation: RelationId, kind: &str, name: &str) -> i32 {
    FIRST_HASHED_OID | (xxh3_64_with_seed(format!("{kind} {name}").as_bytes(), relation) >> 34) as i32
}

impl Directory {
    fn new(catalog: &Catalog) -> Self {
        let mut directory = Self::default();
        let fixed = FIXED_SCHEMAS.iter().filter(|(name, _)| *name != DEFAULT_SCHEMA || catalog.has_schema(name));
        directory.schemas.extend(fixed.map(|(name, oid)| (name.to_string(), *oid)));
        for schema in catalog.schemas().filter(|schema| *schema != DEFAULT_SCHEMA) {
            let oid = directory.hash(0, "schema", schema);
            directory.schemas.insert(schema.to_owned(), oid);
        }
        for builtin in Builtin::all() {
            directory.add(builtin.oid, builtin.schema, builtin.name, Origin::Builtin(builtin));
        }
        for (oid, (name, relation)) in (FIRST_SYSTEM_OID..).zip(SystemRelation::ALL) {
            directory.add(oid, SYSTEM_SCHEMA, name, Origin::System(relation));
        }
        for definition in catalog.definitions().filter(|it| it.consumer().is_none()) {
            let oid = directory.number(definition.id);
            match definition.signature() {
                Some(signature) => _ = directory.procedures.insert(oid, Procedure::defined(oid, definition, signature)),
                None => directory.add_relation(oid, definition),
            }
        }
        directory
    }

    fn number(&mut self, id: RelationId) -> i32 {
        let oid = i32::try_from(FIRST_USER_OID as u64 + id).ok().filter(|oid| *oid < FIRST_HASHED_OID);
        oid.unwrap_or_else(|| self.hash(id, "relation", ""))
    }

    fn hash(&mut self, relation: RelationId, kind: &str, name: &str) -> i32 {
        let mut oid = hashed_oid(relation, kind, name);
        while !self.hashed.insert(oid) {
            oid = oid.checked_add(1).unwrap_or(FIRST_HASHED_OID);
        }
        oid
    }

    fn add(&mut self, oid: i32, schema: &str, name: &str, origin: Origin) -> &mut Class {
        self.named.entry(name.to_owned()).or_default().push((self.schemas[schema], oid));
        let (schema, name) = (schema.to_owned(), name.to_owned());
        let class = Class {
            oid,
            schema,
            name,
            origin,
            relation: None,
            constraints: Vec::new(),
            indexes: Vec::new(),
            sequences: BTreeMap::new(),
        };
        self.classes.entry(oid).or_insert(class)
    }

    fn add_relation(&mut self, oid: i32, definition: &Arc<Definition>) {
        let Definition { id, schema, name, .. } = &**definition;
        self.add(oid, schema, name, Origin::Defined(definition.clone()));
        let (mut rules, mut indexes) = (Vec::new(), Vec::new());
        let index = |columns: &[usize], orders: &[String], is_unique, is_primary| {
            let (columns, orders) = (columns.to_vec(), orders.to_vec());
            Origin::Index(Index { relation: (oid, definition.clone()), columns, orders, is_unique, is_primary })
        };
        for key in definition.constraints() {
            let (own, orders) = (self.hash(*id, "index", &key.name), vec![String::new(); key.columns.len()]);
            indexes.push(self.add(own, schema, &key.name, index(&key.columns, &orders, true, key.primary)).oid);
            rules.push((&key.name, Rule::Key(own)));
        }
        for made in &definition.indexes {
            let own = self.number(made.id);
            indexes.push(self.add(own, schema, &made.name, index(&made.columns, &made.orders, made.unique, false)).oid);
        }
        let mut sequences = BTreeMap::new();
        for (number, stored) in definition.columns.iter().enumerate().filter(|(_, it)| it.sequence.is_some()) {
            let (own, name) =
                (self.hash(*id, "sequence", &number.to_string()), format!("{name}_{}_seq", stored.column.name));
            sequences.insert(number, self.add(own, schema, &name, Origin::Sequence).oid);
        }
        rules.extend(definition.checks().iter().map(|check| (&check.name, Rule::Check(check.condition.text.clone()))));
        let constraint = |(name, rule): (&String, Rule)| {
            let own = self.hash(*id, "constraint", name);
            self.constrained.insert(own, oid);
            Constraint { oid: own, name: name.clone(), rule }
        };
        let constraints = rules.into_iter().map(constraint).collect();
        for part in indexes.iter().chain(sequences.values()).chain([&oid]) {
            self.classes.entry(*part).and_modify(|class| class.relation = Some(*id));
        }
        self.classes.entry(oid).and_modify(|class| {
            (class.constraints, class.indexes, class.sequences) = (constraints, indexes, sequences)
        });
    }

    /// A relation comes before a key's index or a sequence, which may have the same name.
    pub fn class_in(&self, schema: &str, name: &str) -> Option<&Class> {
        let schema = self.schemas.get(schema)?;
        let found = self.named.get(name)?.iter().filter(|(own, _)| own == schema).map(|(_, oid)| oid).min();
        self.classes.get(found?)
    }

    /// With the class that has it.
    pub fn constraint(&self, oid: i32) -> Option<(&Class, &Constraint)> {
        let class = self.classes.get(self.constrained.get(&oid)?)?;
        Some((class, class.constraints.iter().find(|it| it.oid == oid)?))
    }

    pub fn index(&self, oid: i32) -> Option<&Index> {
        if let Origin::Index(index) = &self.classes.get(&oid)?.origin { Some(index) } else { None }
    }
}

impl Class {
    /// What it has its owner and its grants from.
    pub fn object(&self) -> Option<Object> {
        self.relation.map(Object::Defined)
    }

    pub fn definition(&self) -> Option<&Definition> {
        if let Origin::Defined(definition) = &self.origin { Some(definition) } else { None }
    }
}
