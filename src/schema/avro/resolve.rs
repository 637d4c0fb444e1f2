//! Whether one schema can read what another wrote.

use std::collections::HashMap;

use super::{Field, Name, Primitive, Schema, Type, TypeId, split_name};
use crate::schema::MAX_DEPTH;

/// Two unions can take the product of their sizes to compare, and the broker waits meanwhile.
const MAX_STEPS: usize = 4_000_000;
/// A pair of types is remembered with its verdict, which costs more than a look at a name.
const STEPS_PER_PAIR: usize = 16;

/// `Err` says which field fails, and how.
type Verdict = Result<(), String>;

impl Schema {
    pub(in crate::schema) fn can_read(&self, writer: &Self) -> Verdict {
        let mut resolver = Resolver { reader: self, writer, verdicts: HashMap::new(), depth: 0, steps: 0 };
        let verdict = resolver.resolve(self.root, writer.root);
        resolver.take_steps(0).and(verdict)
    }

    /// How many names a comparison with the type may look at.
    fn breadth(&self, id: TypeId) -> usize {
        let spellings = |id| 1 + self.encoded(id).name().map_or(0, |name| name.aliases.len());
        match self.encoded(id) {
            Type::Union(branches) => branches.iter().map(|&branch| spellings(branch)).sum(),
            Type::Record(_, fields) => spellings(id) + fields.iter().map(|it| 1 + it.aliases.len()).sum::<usize>(),
            _ => spellings(id),
        }
    }

    /// The type as it is encoded. Logical types take no part in resolution.
    fn encoded(&self, id: TypeId) -> &Type {
        match &self.types[id] {
            Type::Decimal { underlying, .. } => &self.types[*underlying],
            other => other,
        }
    }
}

struct Resolver<'a> {
    reader: &'a Schema,
    writer: &'a Schema,
    verdicts: HashMap<(TypeId, TypeId), Verdict>,
    depth: usize,
    steps: usize,
}

impl Resolver<'_> {
    fn take_steps(&mut self, steps: usize) -> Verdict {
        self.steps += steps;
        (self.steps <= MAX_STEPS).then_some(()).ok_or_else(|| "they have too many types to compare".to_owned())
    }

    fn resolve(&mut self, read: TypeId, written: TypeId) -> Verdict {
        self.take_steps(1)?;
        if let Some(verdict) = self.verdicts.get(&(read, written)) {
            return verdict.clone();
        }
        if self.depth == 2 * MAX_DEPTH {
            return Err("its types nest too deeply".to_owned());
        }
        self.take_steps(STEPS_PER_PAIR + self.reader.breadth(read) + self.writer.breadth(written))?;
        // A recursive type meets itself again; whatever is wrong with it is found by this first meeting.
        self.verdicts.insert((read, written), Ok(()));
        self.depth += 1;
        let verdict = self.compare(read, written);
        self.depth -= 1;
        self.verdicts.insert((read, written), verdict.clone());
        verdict
    }

    fn compare(&mut self, read: TypeId, written: TypeId) -> Verdict {
        match (self.reader.encoded(read), self.writer.encoded(written)) {
            (_, Type::Union(branches)) => branches.iter().try_for_each(|&branch| self.resolve(read, branch)),
            (Type::Union(branches), _) => self.compare_branches(branches, written),
            (Type::Array(read), Type::Array(written)) | (Type::Map(read), Type::Map(written)) => {
                self.resolve(*read, *written)
            }
            (Type::Record(name, fields), Type::Record(written_name, written_fields)) => {
                self.compare_fields(fields, written_fields, name.stands_for(written_name))
            }
            // Symbols are not compared: an unknown one fails only the message that holds it.
            (Type::Enum(name, _), Type::Enum(written, _)) if name.matches(written) => Ok(()),
            (Type::Fixed(name, size), Type::Fixed(written, length)) if name.matches(written) && size == length => {
                Ok(())
            }
            (Type::Primitive(read), Type::Primitive(written)) if written.promotes_to(*read) => Ok(()),
            (read, written) => Err(format!("{} cannot be read as {}", written.label(), read.label())),
        }
    }

    /// The branch with the writer's name decides. Without one, any branch that can read the value will do.
    fn compare_branches(&mut self, branches: &[TypeId], written: TypeId) -> Verdict {
        let written_type = self.writer.encoded(written);
        let is_namesake = |&&branch: &&TypeId| {
            self.reader.encoded(branch).name().zip(written_type.name()).is_some_and(|(r, w)| r.stands_for(w))
        };
        if let Some(&namesake) = branches.iter().find(is_namesake) {
            return self.resolve(namesake, written);
        }
        let readable = branches.iter().any(|&branch| self.resolve(branch, written).is_ok());
        readable.then_some(()).ok_or_else(|| format!("no branch of the union reads {}", written_type.label()))
    }

    fn compare_fields(&mut self, fields: &[Field], written: &[Field], aliases_apply: bool) -> Verdict {
        let written: HashMap<&String, TypeId> = written.iter().map(|field| (&field.name, field.type_id)).collect();
        fields.iter().try_for_each(|field| {
            let aliases = field.aliases.iter().filter(|_| aliases_apply);
            match std::iter::once(&field.name).chain(aliases).find_map(|name| written.get(name)) {
                Some(&source) => self.resolve(field.type_id, source).map_err(|e| format!("field {}: {e}", field.name)),
                None if field.has_default => Ok(()),
                None => Err(format!("field {} is not written and has no default", field.name)),
            }
        })
    }
}

impl Name {
    fn stands_for(&self, written: &Self) -> bool {
        self.full == written.full || self.aliases.contains(&written.full)
    }

    /// Namespaces may differ.
    fn matches(&self, written: &Self) -> bool {
        self.stands_for(written) || split_name(&self.full).1 == split_name(&written.full).1
    }
}

impl Primitive {
    fn promotes_to(self, read: Self) -> bool {
        use Primitive::{Bytes, Double, Float, Int, Long, String};
        self == read
            || matches!(
                (self, read),
                (Int, Long | Float | Double)
                    | (Long, Float | Double)
                    | (Float, Double)
                    | (String, Bytes)
                    | (Bytes, String)
            )
    }
}
