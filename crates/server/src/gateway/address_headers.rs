//! The request headers from which servers, frameworks and libraries read a client's address.

/// Header names without their punctuation. Each also matches after a prefix of whole words: `clientip` covers `X-Client-IP`,
/// `True-Client-IP`, `Fastly-Client-IP`, `X-Azure-ClientIP` and `HTTP_CLIENT_IP`.
const ADDRESS_SUFFIXES: [&str; 26] = [
    "cfpseudoipv4",
    "clientaddr",
    "clientaddress",
    "clientconnectionip",
    "clientip",
    "clientipaddress",
    "cloudfrontvieweraddress",
    "connectingip",
    "connectingipv6",
    "envoyexternaladdress",
    "envoyinternal",
    "forwardedfor",
    "forwardedforip",
    "originalfor",
    "originatingip",
    "proxiedfor",
    "proxyuserip",
    "realip",
    "remoteaddr",
    "remoteaddress",
    "remoteip",
    "socketip",
    "sourceip",
    "trueip",
    "userip",
    "xforwarded",
];

/// Bit `n` is set if a suffix ends with a byte whose low five bits are `n`. Most names are rejected by this alone.
const LAST_BYTE_MASK: u32 = {
    let (mut mask, mut index) = (0, 0);
    while index < ADDRESS_SUFFIXES.len() {
        let suffix = ADDRESS_SUFFIXES[index].as_bytes();
        mask |= 1 << (suffix[suffix.len() - 1] % 32);
        index += 1;
    }
    mask
};

/// Whether the header `name`, in lower case, claims a client's address. Punctuation is ignored, because many
/// servers read `_` or `.` in a name as `-`.
pub(super) fn is_address_header(name: &str) -> bool {
    let has_suffix = |suffix: &&str| {
        let mut bytes = name.bytes().rev();
        suffix.bytes().rev().all(|expected| bytes.find(u8::is_ascii_alphanumeric) == Some(expected))
            && bytes.next().is_none_or(|previous| !previous.is_ascii_alphanumeric())
    };
    name.bytes().next_back().is_some_and(|last| LAST_BYTE_MASK >> (last % 32) & 1 == 1)
        && (name == "forwarded" || ADDRESS_SUFFIXES.iter().any(has_suffix))
}
