//! What is known of a request's body.

use super::{Field, Inspection, Request};
use crate::{Attribute, Policy};

#[derive(Clone, Copy)]
pub(crate) enum BodyState<'a> {
    /// The caller provided none, so there are no fields.
    Absent,
    /// A prefix, and whether it is the whole body.
    Bytes(&'a [u8], bool),
    Inspected(&'a Inspection),
    /// It may contain any field and any method override. This finds what an inspection has to search for.
    Arbitrary,
    /// It has not been read yet, so only the limits that do not depend on it apply.
    Pending,
    /// It reaches the upstream, but cannot be read here.
    Unavailable,
}

impl<'a> Request<'a> {
    pub(crate) fn inspection(&self) -> Option<&'a Inspection> {
        if let BodyState::Inspected(inspection) = self.body { Some(inspection) } else { None }
    }

    /// Calls `visit` with this request, in which a body that was given as bytes has been inspected.
    #[inline]
    pub(crate) fn with_inspection<T>(&self, policy: &Policy, visit: impl FnOnce(&Request) -> T) -> T {
        let inspection = match self.body {
            BodyState::Bytes([], true) => None,
            BodyState::Bytes(bytes, is_whole) => {
                policy.new_body_inspector(self).map(|inspector| inspector.inspect_slice(bytes, is_whole))
            }
            _ => None,
        };
        let inspected = inspection.as_ref().map(|inspection| self.inspected_body(inspection));
        visit(inspected.as_ref().unwrap_or(self))
    }

    /// `group_index` selects elements of a top-level JSON array.
    pub(super) fn get_field(
        &self,
        policy: &Policy,
        attribute: &Attribute,
        group_index: Option<usize>,
    ) -> Field {
        match self.body {
            _ if !attribute.is_of_body() => Field::default(),
            BodyState::Absent | BodyState::Unavailable => Field::default(),
            BodyState::Arbitrary | BodyState::Pending => Field { is_doubtful: true, ..Field::default() },
            BodyState::Inspected(inspection) => inspection.get_field(attribute, group_index),
            BodyState::Bytes(bytes, is_whole) => {
                let inspector =
                    super::BodyInspector::new(self, [attribute], false, policy.max_inspected_body_bytes());
                inspector.inspect_slice(bytes, is_whole).get_field(attribute, None)
            }
        }
    }
}
