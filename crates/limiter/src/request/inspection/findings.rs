//! What the scanners of one body have found, and the [`Inspection`] that results.

use indexmap::IndexMap;

use super::field::{Field, FieldCollector, Target};
use crate::Attribute;

/// Elements of a top-level array that have equal values form a group. Each group may need its own counter.
const MAX_GROUP_COUNT: usize = 64;
const MAX_GROUP_VALUE_BYTES: usize = 64 * 1024;

/// Why a body may contain values that the inspection did not find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InspectionFailure {
    /// It is over `clients.max_inspected_body_bytes`, before or after decompression, or its end was not provided.
    TooLarge,
    /// Its content coding or charset is not supported, or its compressed data is invalid.
    UnsupportedEncoding,
    /// Its syntax is not standard, so parsers disagree on it.
    AmbiguousSyntax,
}

/// The result of a [`BodyInspector`](super::BodyInspector), for [`Request::inspected_body`](crate::Request::inspected_body).
pub struct Inspection {
    pub(super) targets: Vec<Target>,
    /// In the order of `targets`: the values outside any top-level array, including the query's.
    pub(super) fields: Vec<FieldCollector>,
    /// Each distinct list of field values among the elements of a top-level array, with its element count.
    groups: IndexMap<Vec<FieldCollector>, u64>,
    group_value_bytes: usize,
    has_too_many_groups: bool,
    failure: Option<InspectionFailure>,
    pub(super) may_be_array: bool,
}

impl Inspection {
    pub(super) fn new(targets: Vec<Target>) -> Self {
        Self {
            fields: vec![FieldCollector::default(); targets.len()],
            targets,
            groups: IndexMap::new(),
            group_value_bytes: 0,
            has_too_many_groups: false,
            failure: None,
            may_be_array: false,
        }
    }

    pub(super) fn record_failure(&mut self, failure: InspectionFailure) {
        self.failure.get_or_insert(failure);
    }

    /// Counts one element of a top-level array. Those with no field are one element together.
    pub(super) fn record_element(&mut self, fields: &[FieldCollector]) {
        let has_fields = !fields.iter().all(FieldCollector::is_empty);
        if let Some(element_count) = self.groups.get_mut(fields) {
            *element_count += u64::from(has_fields);
            return;
        }
        let value_bytes =
            self.group_value_bytes + fields.iter().map(FieldCollector::value_bytes).sum::<usize>();
        if !has_fields || (self.groups.len() < MAX_GROUP_COUNT && value_bytes <= MAX_GROUP_VALUE_BYTES) {
            self.group_value_bytes = value_bytes;
            self.groups.insert(fields.to_vec(), 1);
        } else {
            self.has_too_many_groups = true;
            let unknown = |target: &Target| match target.is_per_element() {
                true => FieldCollector::new_doubtful(),
                false => FieldCollector::default(),
            };
            *self.groups.entry(self.targets.iter().map(unknown).collect()).or_default() += 1;
        }
    }

    pub(crate) fn failure(&self) -> Option<InspectionFailure> {
        self.failure
    }

    /// Whether the body may be a top-level array with elements that were not counted.
    pub(crate) fn may_hide_elements(&self) -> bool {
        self.failure.is_some() && self.may_be_array
    }

    pub(crate) fn has_too_many_groups(&self) -> bool {
        self.has_too_many_groups
    }

    /// 0 unless the body is a top-level JSON array.
    pub(crate) fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub(crate) fn element_count(&self, group_index: usize) -> u64 {
        self.groups[group_index]
    }

    /// The field in one group of elements, or in the whole body if `group_index` is `None`.
    pub(crate) fn get_field(&self, attribute: &Attribute, group_index: Option<usize>) -> Field {
        self.find_field(Some(attribute), group_index)
    }

    pub(crate) fn get_method_override_field(&self) -> Field {
        self.find_field(None, None)
    }

    fn find_field(&self, attribute: Option<&Attribute>, group_index: Option<usize>) -> Field {
        let Some(index) = self.targets.iter().position(|target| target.attribute.as_ref() == attribute)
        else {
            return Field::default();
        };
        let group_indexes = group_index.map_or(0..self.groups.len(), |only| only..only + 1);
        let element_fields = self.groups.as_slice()[group_indexes].keys().map(|fields| &fields[index]);
        let mut field = FieldCollector::merge(element_fields.chain([&self.fields[index]]));
        field.is_doubtful |= self.failure.is_some();
        field
    }
}

/// Omits the values, which may be credentials.
impl std::fmt::Debug for Inspection {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Inspection").field("failure", &self.failure).finish_non_exhaustive()
    }
}
