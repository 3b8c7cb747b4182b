//! What goes into a statement and what comes out.

use rusqlite::types::ValueRef;
use tokio_postgres::types::FromSql;

use crate::Error;

/// A parameter. Even a null has a type, which PostgreSQL needs.
#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Bytes(&'a [u8]),
}

/// An array of parameters.
macro_rules! values {
    ($($value:expr),* $(,)?) => { [$($crate::db::Value::from($value)),*] };
}
pub(crate) use values;

macro_rules! conversions {
    ($($from:ty => |$value:ident| $into:expr;)*) => {$(
        impl<'a> From<$from> for Value<'a> {
            fn from($value: $from) -> Self {
                $into
            }
        }
    )*};
}

conversions! {
    i64 => |number| Self::Int(Some(number));
    u64 => |number| Self::Int(Some(number.try_into().unwrap_or(i64::MAX)));
    Option<i64> => |number| Self::Int(number);
    &'a str => |text| Self::Text(Some(text));
    &'a String => |text| Self::Text(Some(text));
    &'a Option<String> => |text| Self::Text(text.as_deref());
    &'a [u8] => |bytes| Self::Bytes(bytes);
}

#[derive(Clone, Copy)]
pub(crate) enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a tokio_postgres::Row),
}

impl<'a> Row<'a> {
    pub(crate) fn maybe_int(self, column: usize) -> Result<Option<i64>, Error> {
        self.get(column, |value| value.as_i64_or_null())
    }

    pub(crate) fn maybe_text(self, column: usize) -> Result<Option<&'a str>, Error> {
        self.get(column, |value| value.as_str_or_null())
    }

    pub(crate) fn bytes(self, column: usize) -> Result<&'a [u8], Error> {
        self.get(column, |value| value.as_blob())
    }

    /// A null reads as 0.
    pub(crate) fn int(self, column: usize) -> Result<i64, Error> {
        self.maybe_int(column).map(Option::unwrap_or_default)
    }

    /// A null reads as empty.
    pub(crate) fn text(self, column: usize) -> Result<&'a str, Error> {
        self.maybe_text(column).map(Option::unwrap_or_default)
    }

    fn get<T: FromSql<'a>>(
        self,
        column: usize,
        from_sqlite: impl FnOnce(ValueRef<'a>) -> rusqlite::types::FromSqlResult<T>,
    ) -> Result<T, Error> {
        match self {
            Self::Sqlite(row) => {
                from_sqlite(row.get_ref(column).map_err(Error::damaged)?).map_err(Error::damaged)
            }
            Self::Postgres(row) => row.try_get(column).map_err(Error::damaged),
        }
    }
}
