//! Reading a `RateLimitRequest` without copying its text.

use std::borrow::Cow;
use std::ops::Range;
use std::time::Duration;

use http::StatusCode;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use smallvec::SmallVec;
use tidegate::{Descriptor, DescriptorCountError, Rate};

use super::grpc::malformed;
use super::response::{UNITS, WireRate};
use crate::service::body::Rejection;

const MOST_ENTRIES: usize = 64;

pub(super) type Entries<'a> = SmallVec<(&'a str, &'a str), 6>;

#[derive(Default)]
pub(super) struct Question<'a> {
    pub(super) domain: Cow<'a, str>,
    pub(super) quota_mode: QuotaMode,
    cost: u32,
    /// Those of all its descriptors.
    entries: SmallVec<(Cow<'a, str>, Cow<'a, str>), 4>,
    descriptors: SmallVec<Written, 3>,
}

#[derive(Default)]
struct Written {
    entries: Range<usize>,
    cost: Option<u64>,
    is_refund: bool,
    limit: Option<LimitOverride>,
}

/// Whether a call checks its costs, charges them, or both. The response echoes the number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum QuotaMode {
    #[default]
    Default = 0,
    CheckAndConsume = 1,
    Check = 2,
    Consume = 3,
}

impl TryFrom<u64> for QuotaMode {
    type Error = Rejection;

    fn try_from(number: u64) -> Result<Self, Rejection> {
        let modes = [Self::Default, Self::CheckAndConsume, Self::Check, Self::Consume];
        modes.into_iter().find(|mode| *mode as u64 == number).ok_or_else(|| {
            Rejection::invalid(format!("quota_mode is {}; expected a value from 0 to 3.", number as i32))
        })
    }
}

/// A descriptor's `limit`.
#[derive(Clone, Copy)]
struct LimitOverride {
    rate: Rate,
    /// As the caller wrote it, if it has a `unit_multiplier`.
    multiplied: Option<WireRate>,
}

enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Question<'a> {
    pub(super) fn read(message: &'a [u8]) -> Result<Self, Rejection> {
        let mut question = Self::default();
        each_field(message, |tag, value| {
            match (tag, value) {
                (1, Value::Bytes(domain)) => question.domain = text(domain),
                (2, Value::Bytes(descriptor)) => question.read_descriptor(descriptor)?,
                (3, Value::Number(cost)) => question.cost = cost as u32,
                (4, Value::Number(mode)) => question.quota_mode = mode.try_into()?,
                _ => {}
            }
            Ok(())
        })?;
        if question.domain.is_empty() {
            return Err(Rejection::invalid("The call needs a domain."));
        }
        if question.quota_mode == QuotaMode::Check && question.descriptors.iter().any(|one| one.is_refund) {
            return Err(Rejection::invalid("is_negative_hits cannot be combined with quota_mode CHECK."));
        }
        Ok(question)
    }

    fn read_descriptor(&mut self, message: &'a [u8]) -> Result<(), Rejection> {
        if self.descriptors.len() == Descriptor::MOST {
            return Err(too_many(format!("A call may have at most {} descriptors.", Descriptor::MOST)));
        }
        let (mut written, first) = (Written::default(), self.entries.len());
        each_field(message, |tag, value| {
            match (tag, value) {
                (1, Value::Bytes(_)) if self.entries.len() - first == MOST_ENTRIES => {
                    return Err(too_many(format!("A descriptor may have at most {MOST_ENTRIES} entries.")));
                }
                (1, Value::Bytes(entry)) => self.entries.push(read_entry(entry)?),
                (2, Value::Bytes(limit)) => written.limit = Some(read_limit(limit)?),
                (3, Value::Bytes(cost)) => written.cost = Some(read_wrapped_number(cost)?),
                (4, Value::Number(flag)) => written.is_refund = flag != 0,
                _ => {}
            }
            Ok(())
        })?;
        self.descriptors.push(Written { entries: first..self.entries.len(), ..written });
        Ok(())
    }

    pub(super) fn entries(&self) -> Entries<'_> {
        self.entries.iter().map(|(key, value)| (&**key, &**value)).collect()
    }

    /// The call's own cost cannot be told from an absent one when it is 0, so only a descriptor's can be.
    pub(super) fn descriptors<'e>(&self, entries: &'e [(&'e str, &'e str)]) -> SmallVec<Descriptor<'e>, 3> {
        let descriptors = self.descriptors.iter().map(|written| Descriptor {
            entries: &entries[written.entries.clone()],
            cost: written.cost.unwrap_or(self.cost.max(1).into()),
            is_refund: written.is_refund,
            limit: written.limit.map(|limit| limit.rate),
        });
        descriptors.collect()
    }

    pub(super) fn descriptor_count(&self) -> usize {
        self.descriptors.len()
    }

    /// Returns the `limit` of the descriptor at `index` as it was written, if it equals `rate` and has a multiplier.
    pub(super) fn find_multiplied_limit(&self, index: usize, rate: Rate) -> Option<WireRate> {
        self.descriptors[index].limit.filter(|limit| limit.rate == rate)?.multiplied
    }
}

pub(super) fn miscounted(_: DescriptorCountError) -> Rejection {
    Rejection::invalid("The call needs at least one descriptor.")
}

fn too_many(detail: String) -> Rejection {
    Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
}

fn read_entry(message: &[u8]) -> Result<(Cow<'_, str>, Cow<'_, str>), Rejection> {
    let mut entry = (Cow::default(), Cow::default());
    each_field(message, |tag, value| {
        match (tag, value) {
            (1, Value::Bytes(key)) => entry.0 = text(key),
            (2, Value::Bytes(value)) => entry.1 = text(value),
            _ => {}
        }
        Ok(())
    })?;
    Ok(entry)
}

fn read_limit(message: &[u8]) -> Result<LimitOverride, Rejection> {
    let mut written = WireRate { count: 0, unit: 0, unit_multiplier: None };
    each_field(message, |tag, value| {
        match (tag, value) {
            (1, Value::Number(count)) => written.count = count as u32,
            (2, Value::Number(unit)) => written.unit = unit,
            (3, Value::Bytes(wrapper)) => {
                written.unit_multiplier = Some(read_wrapped_number(wrapper)? as u32)
            }
            _ => {}
        }
        Ok(())
    })?;
    let (_, unit_seconds) = (UNITS.into_iter().find(|(unit, _)| *unit == written.unit))
        .ok_or_else(|| Rejection::invalid("A descriptor's limit needs a unit, from SECOND to YEAR."))?;
    let period_seconds = unit_seconds * u64::from(written.unit_multiplier.unwrap_or(1));
    let rate = Rate::new(written.count.into(), Duration::from_secs(period_seconds)).map_err(|_| {
        Rejection::invalid(format!(
            "A descriptor's unit and unit_multiplier give a period of {period_seconds} seconds; expected 1 second to 366 days."
        ))
    })?;
    Ok(LimitOverride { rate, multiplied: written.unit_multiplier.map(|_| written) })
}

/// Reads a `UInt32Value` or a `UInt64Value`.
fn read_wrapped_number(message: &[u8]) -> Result<u64, Rejection> {
    let mut wrapped = 0;
    each_field(message, |tag, value| {
        if let (1, Value::Number(number)) = (tag, value) {
            wrapped = number;
        }
        Ok(())
    })?;
    Ok(wrapped)
}

/// Envoy copies a client's header into an entry as it is. Failing the call for that would let the client through.
#[inline]
fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

#[inline]
fn each_field<'a>(
    mut message: &'a [u8],
    mut take: impl FnMut(u32, Value<'a>) -> Result<(), Rejection>,
) -> Result<(), Rejection> {
    while !message.is_empty() {
        match decode_key(&mut message).map_err(malformed)? {
            (tag, WireType::Varint) => {
                take(tag, Value::Number(decode_varint(&mut message).map_err(malformed)?))?
            }
            (tag, WireType::LengthDelimited) => {
                let length = prost::decode_length_delimiter(&mut message).map_err(malformed)?;
                let bytes = message.split_off(..length);
                take(
                    tag,
                    Value::Bytes(bytes.ok_or_else(|| Rejection::invalid("The message is cut short."))?),
                )?;
            }
            (tag, other) => {
                skip_field(other, tag, &mut message, DecodeContext::default()).map_err(malformed)?
            }
        }
    }
    Ok(())
}
