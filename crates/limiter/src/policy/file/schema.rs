//! The JSON Schema of the ways that values are written.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::{List, Scalar, Section, Sections, Shorthand, Text};

/// Implements `JsonSchema` for a wrapper whose schema is written out wherever it is used.
macro_rules! inline_schema {
    ($wrapper:ident<T: $($bound:path),+>, |$generator:pat_param| $schema:expr) => {
        impl<T: $($bound+)+> JsonSchema for $wrapper<T> {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

inline_schema!(Text<T: Scalar>, |_| match T::EXAMPLES {
    [] => json_schema!({"type": T::JSON_TYPES}),
    examples => json_schema!({"type": T::JSON_TYPES, "examples": examples}),
});
inline_schema!(List<T: Scalar>, |generator| one_or_many(generator.subschema_for::<Text<T>>()));
inline_schema!(Sections<T: Shorthand, JsonSchema>, |generator| one_or_many(generator.subschema_for::<Section<T>>()));
inline_schema!(Section<T: Shorthand, JsonSchema>, |generator| {
    json_schema!({"anyOf": [generator.subschema_for::<Text<T::Main>>(), generator.subschema_for::<T>()]})
});

fn one_or_many(item: Schema) -> Schema {
    json_schema!({"anyOf": [item, {"type": "array", "items": item}]})
}
