//! Lines of text in a layout that is written like nginx's `log_format`.

use memchr::{memchr, memchr_iter, memrchr};
use smallvec::SmallVec;

use super::known::SOCKET_ADDRESS_VARIABLE;
use super::time::find_offset_end;
use crate::field::{self, Slot};
use crate::record::Draft;

#[derive(Clone, Debug)]
pub(super) struct Template {
    opening: Vec<u8>,
    variables: Vec<Variable>,
    /// Whether a backslash in a value starts an escape.
    has_escapes: bool,
    unescaped: Vec<u8>,
}

#[derive(Clone, Debug)]
struct Variable {
    slots: SmallVec<Slot, 2>,
    /// Whether it is a Common Log Format time, which has a space before its offset.
    is_local_time: bool,
    is_socket_address: bool,
    /// The text that follows it.
    until: Vec<u8>,
}

impl Template {
    pub(super) fn new(
        layout: &str,
        has_escapes: bool,
        slots_of: impl Fn(&str) -> SmallVec<Slot, 2>,
    ) -> Result<Self, String> {
        let mut parts = layout.split('$');
        let opening = parts.next().unwrap_or_default().into();
        let mut variables = Vec::<Variable>::new();
        for part in parts {
            let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
            let (name, until) = (part.strip_prefix('{').and_then(|part| part.split_once('}')))
                .unwrap_or_else(|| part.split_at(part.find(|c| !in_name(c)).unwrap_or(part.len())));
            if variables.last().is_some_and(|last| last.until.is_empty()) {
                return Err(format!("nothing separates `${name}` from the variable before it"));
            }
            variables.push(Variable {
                is_local_time: name == "time_local",
                is_socket_address: name == SOCKET_ADDRESS_VARIABLE,
                slots: slots_of(name),
                until: until.into(),
            });
        }
        Ok(Self { opening, variables, has_escapes, unescaped: Vec::new() })
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.variables.iter().flat_map(|variable| variable.slots.iter().copied())
    }

    /// Says whether the line reached the layout's end. A value that may have been cut is left out.
    #[inline]
    pub(super) fn read(&mut self, line: &[u8], draft: &mut Draft) -> bool {
        let Some(mut rest) = strip(line, &self.opening) else { return false };
        let is_escaped = self.has_escapes && memchr(b'\\', line).is_some();
        for variable in &self.variables {
            let Some(end) = variable.end_in(rest, is_escaped) else {
                variable.read_cut(rest, draft);
                return false;
            };
            let mut value = &rest[..end];
            if is_escaped {
                unescape(value, &mut self.unescaped);
                value = &self.unescaped;
            }
            if variable.is_socket_address {
                value = &value[..memrchr(b':', value).unwrap_or(value.len())];
            }
            variable.slots.iter().for_each(|slot| draft.put(*slot, value));
            rest = rest.get(end + variable.until.len()..).unwrap_or_default();
        }
        // With nothing to end it, the last value takes the rest of any line. Only its own form can tell.
        self.variables
            .last()
            .is_none_or(|last| !last.until.is_empty() || last.slots.iter().all(|slot| draft.told.has(*slot)))
    }
}

/// Whether a time is followed by a request line twice. A client cannot write that, since its quotes are escaped.
#[inline]
pub(super) fn is_joined(line: &[u8]) -> bool {
    let starts_request = |at: &usize| {
        matches!(line[at.saturating_sub(1)..], [b'0'..=b'9' | b'Z', b']', b' ', b'"', b'A'..=b'Z', ..])
    };
    memchr_iter(b']', line).filter(starts_request).nth(1).is_some()
}

/// The same for AWS's load balancers. Their request line opens the first quotes, after two sizes and at most a
/// dozen fields in all.
pub(super) fn is_joined_by_balancer(line: &[u8]) -> bool {
    let starts_request = |at: usize| {
        let method =
            line[at + 1..].iter().take_while(|byte| byte.is_ascii_uppercase() || **byte == b'-').count();
        matches!(line[..at], [.., b'0'..=b'9', b' '])
            && method > 0
            && line.get(at + 1 + method) == Some(&b' ')
    };
    let mut quotes = memchr_iter(b'"', line);
    quotes.next().is_some_and(|first| memchr_iter(b' ', &line[..first]).count() > 12)
        || quotes.any(starts_request)
}

/// Quicker than a call to compare memory, for the few bytes between two values.
#[inline]
fn strip<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    text.get(prefix.len()..).filter(|_| prefix.iter().zip(text).all(|(a, b)| a == b))
}

/// Most values end within two words, which are searched in less time than a call to `memchr` takes to begin.
#[inline(always)]
fn find(mark: u8, text: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    for start in [0, 8] {
        let Some(word) = text[start..].first_chunk() else { break };
        let differences = u64::from_le_bytes(*word) ^ (ONES * u64::from(mark));
        // The lowest bit of these is in the first byte that is zero.
        if let zeros @ 1.. = differences.wrapping_sub(ONES) & !differences & (ONES << 7) {
            return Some(start + zeros.trailing_zeros() as usize / 8);
        }
    }
    memchr(mark, text)
}

impl Variable {
    /// A request line that stops within its version has its whole target. One with escapes is given up.
    #[cold]
    fn read_cut(&self, text: &[u8], draft: &mut Draft) {
        let Some((request, version)) = memrchr(b' ', text).map(|at| text.split_at(at)) else { return };
        let is_version = version.len() > 1 && version.iter().zip(b" HTTP/").all(|(a, b)| a == b);
        if is_version && self.slots.contains(&field::REQUEST_LINE) && !request.contains(&b'\\') {
            draft.put(field::REQUEST_LINE, request);
        }
    }

    #[inline]
    fn end_in(&self, text: &[u8], is_escaped: bool) -> Option<usize> {
        let Some((&mark, more)) = self.until.split_first() else { return Some(text.len()) };
        let mut from = if self.is_local_time { find_offset_end(text).unwrap_or(0) } else { 0 };
        loop {
            let at = from + find(mark, text.get(from..)?)?;
            let (value, after) = (&text[..at], &text[at + 1..]);
            let is_inside = match mark {
                b'"' => is_escaped && value.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1,
                // A list of addresses needs no quotes.
                b' ' => more.is_empty() && value.last() == Some(&b','),
                _ => false,
            };
            // A closing quote shows that the value is whole, even if the line stops there.
            let is_last = || matches!(mark, b'"' | b']') && more.starts_with(after);
            if !is_inside && (more.is_empty() || strip(after, more).is_some() || is_last()) {
                return Some(at);
            }
            from = at + 1;
        }
    }
}

/// nginx writes `\x22`, Apache `\"`, and nginx's `escape=json` as JSON does.
fn unescape(mut value: &[u8], plain: &mut Vec<u8>) {
    let hexadecimal = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    plain.clear();
    loop {
        let (byte, length) = match value {
            [] => return,
            [b'\\', b'x', a, b, ..] => hexadecimal(&[*a, *b]).map_or((b'\\', 1), |byte| (byte, 4)),
            [b'\\', byte @ (b'"' | b'\\'), ..] => (*byte, 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [byte, ..] => (*byte, 1),
        };
        plain.push(byte);
        value = &value[length..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_found_where_memchr_finds_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mark = random.u8(..);
            let near_misses = [mark, mark ^ 1, mark ^ 0x80, mark.wrapping_add(1), !mark, 0, 0x80, 0xff];
            let text: Vec<_> = (0..random.usize(..40)).map(|_| near_misses[random.usize(..8)]).collect();
            assert_eq!(find(mark, &text), memchr(mark, &text), "{mark} in {text:?}");
        }
    }
}
