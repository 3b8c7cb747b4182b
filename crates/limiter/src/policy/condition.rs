//! `when`, `unless` and a route's own keys: tests on a request's attributes.

use std::fmt;

use hashbrown::HashSet;
use http::Method;
use ipnet::IpNet;

use super::error::Mistake;
use super::file::{Conditions, List, Place, Scalar};
use super::index::{ByPath, Candidates, FEW};
use super::networks::Networks;
use super::pattern::{Glob, PathPattern};
use crate::Attribute;
use crate::request::{Facts, Segments, folded};

/// Which way to err when a request can be read in more than one way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Matching {
    /// For what restricts: any spelling of the path, any value of a repeated header, and `HEAD` for `GET`.
    Broad,
    /// For what exempts: the path as spelled, and every value.
    Strict,
    /// Broad, on one reading of the path.
    Reading(usize),
}

/// Tests that must all pass.
#[derive(Debug, Default)]
pub struct Condition {
    pub(crate) tests: Vec<Test>,
}

#[derive(Debug)]
pub(crate) struct Test {
    pub(crate) attribute: Attribute,
    pub(crate) written: List<String>,
    pub(crate) accepted: Accepted,
}

#[derive(Debug)]
pub(crate) enum Accepted {
    Networks(Networks),
    Paths(Paths),
    /// `exact` is in lower case if the attribute ignores case.
    Texts {
        exact: HashSet<Box<[u8]>>,
        globs: Vec<Glob>,
    },
}

#[derive(Debug)]
pub(crate) struct Paths {
    pub(crate) patterns: Vec<PathPattern>,
    /// For a long list.
    index: Option<Box<ByPath>>,
}

impl Paths {
    fn new(patterns: Vec<PathPattern>) -> Self {
        let mut index = (patterns.len() > FEW).then(Box::<ByPath>::default);
        if let Some(index) = &mut index {
            patterns.iter().zip(0..).for_each(|(pattern, number)| index.insert(pattern, number));
        }
        Self { patterns, index }
    }

    /// Whether `matches` holds for a pattern. It must hold for none that `reading` does not match.
    fn any(&self, reading: &Segments, matches: impl Fn(&PathPattern) -> bool) -> bool {
        let Some(index) = &self.index else { return self.patterns.iter().any(matches) };
        let mut found = Candidates::new();
        index.collect(reading, &mut found);
        found.iter().any(|number| matches(&self.patterns[*number as usize]))
    }
}

impl Condition {
    pub(crate) fn new(conditions: &Conditions) -> Result<Self, Mistake> {
        Self::of(conditions.iter().map(|(attribute, values)| (attribute.value.clone(), values)))
    }

    pub(crate) fn of<'a>(
        tests: impl Iterator<Item = (Attribute, &'a List<String>)>,
    ) -> Result<Self, Mistake> {
        Ok(Self {
            tests: tests.map(|(attribute, values)| Test::new(attribute, values)).collect::<Result<_, _>>()?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.tests.is_empty()
    }

    /// Each attribute that is tested, and where.
    pub fn attributes(&self) -> impl Iterator<Item = (&Attribute, Place)> {
        self.tests.iter().map(|test| (&test.attribute, test.written[0].place))
    }

    pub(crate) fn reads_method(&self) -> bool {
        self.tests.iter().any(|test| test.attribute == Attribute::Method)
    }

    #[inline]
    pub(crate) fn first_failure(&self, facts: &Facts, matching: Matching) -> Option<&Test> {
        self.tests.iter().find(|test| !test.passes(facts, matching))
    }

    #[inline]
    pub(crate) fn matches(&self, facts: &Facts, matching: Matching) -> bool {
        self.first_failure(facts, matching).is_none()
    }

    pub(crate) fn path_patterns(&self) -> impl Iterator<Item = &PathPattern> {
        self.tests
            .iter()
            .flat_map(|test| if let Accepted::Paths(paths) = &test.accepted { &*paths.patterns } else { &[] })
    }
}

impl Test {
    fn new(attribute: Attribute, written: &List<String>) -> Result<Self, Mistake> {
        fn each<T, E: ToString>(
            values: &List<String>,
            parse: impl Fn(&str) -> Result<T, E>,
        ) -> Result<Vec<T>, Mistake> {
            values
                .iter()
                .map(|text| parse(text).map_err(|error| Mistake(text.place, error.to_string())))
                .collect()
        }
        let accepted = match &attribute {
            Attribute::Global => return Mistake::at(written[0].place, "`global` is only for `by`"),
            Attribute::Ip => Accepted::Networks(Networks::new(each(written, IpNet::parse)?.iter())),
            Attribute::Path => Accepted::Paths(Paths::new(each(written, PathPattern::parse)?)),
            _ => {
                let globs = each(written, |text| text_pattern(&attribute, text))?;
                let fold = |literal| Box::from(&*folded(literal, attribute.ignores_case()));
                let exact = globs.iter().filter_map(Glob::literal).map(fold).collect();
                Accepted::Texts {
                    exact,
                    globs: globs.into_iter().filter(|glob| glob.literal().is_none()).collect(),
                }
            }
        };
        Ok(Self { attribute, written: written.clone(), accepted })
    }

    pub(crate) fn passes(&self, facts: &Facts, matching: Matching) -> bool {
        match (&self.accepted, matching) {
            (Accepted::Networks(networks), _) => {
                facts.client().is_some_and(|address| networks.contains(address))
            }
            (Accepted::Paths(paths), Matching::Strict) => {
                paths.any(&facts.path().readings()[0], |pattern| pattern.matches_strictly(facts.path()))
            }
            (Accepted::Paths(paths), _) => {
                let readings = facts.path().readings();
                let readings =
                    if let Matching::Reading(only) = matching { &readings[only..=only] } else { readings };
                readings.iter().any(|reading| paths.any(reading, |pattern| pattern.matches(reading)))
            }
            (Accepted::Texts { exact, globs }, _) => {
                let ignore_case = self.attribute.ignores_case();
                let accepts = |value: &[u8]| {
                    exact.contains(&*folded(value, ignore_case))
                        || globs.iter().any(|glob| glob.matches(value, ignore_case))
                };
                if self.attribute.is_of_body() {
                    let field = facts.field(&self.attribute);
                    let mut accepted = field.values.iter().map(|value| accepts(value.as_bytes())).peekable();
                    let is_certain = field.is_plain && !field.is_doubtful && accepted.peek().is_some();
                    return match matching {
                        Matching::Strict => is_certain && accepted.all(|is| is),
                        _ => field.is_doubtful || accepted.any(|is| is),
                    };
                }
                if matching != Matching::Strict {
                    return facts.broad_values(&self.attribute).iter().any(|value| accepts(value));
                }
                let values = facts.values(&self.attribute);
                let from_path = matches!(self.attribute, Attribute::Route | Attribute::Param(_));
                !values.is_empty()
                    && values.iter().all(|value| accepts(value))
                    && (!from_path || facts.is_route_certain())
            }
        }
    }
}

fn text_pattern(attribute: &Attribute, text: &str) -> Result<Glob, String> {
    let text = match attribute {
        Attribute::Authenticated => bool::parse(text)?.to_string(),
        Attribute::Method if ["any", "all"].contains(&&*text.to_ascii_lowercase()) => {
            return Err("leave `method` out to match every method".to_owned());
        }
        Attribute::Method => Method::parse(text)?.to_string(),
        Attribute::Host
            if text.contains('/')
                || crate::request::host_name(text.as_bytes()).len() < text.trim_end_matches('.').len() =>
        {
            return Err("a host has no scheme, port or path, such as `api.example.com`".to_owned());
        }
        Attribute::Host if !text.is_ascii() => {
            return Err("clients send such a name in its ASCII form, so write that: `xn--...`".to_owned());
        }
        Attribute::Host if text.contains([',', ' ', '|']) => {
            return Err("write several hosts as a list, such as `[example.com, example.org]`".to_owned());
        }
        Attribute::Host => text.trim_end_matches('.').to_owned(),
        Attribute::Country if text.len() != 2 && text != "*" => {
            return Err("a country is its two-letter code, such as `DE`".to_owned());
        }
        _ if text.is_empty() => return Err("an empty value never matches; `\"*\"` matches any".to_owned()),
        _ => text.to_owned(),
    };
    Ok(Glob::new(text.as_bytes()))
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 5;
        if self.attribute.may_be_secret() {
            return write!(f, "{} is (hidden)", self.attribute);
        }
        let shown: Vec<_> = self.written.values().take(SHOWN).map(String::as_str).collect();
        write!(f, "{} is {}", self.attribute, shown.join(" or "))?;
        match self.written.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, " or {more} more"),
        }
    }
}

/// In words, such as `method is PUT or DELETE and path is /users/{id}`.
impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.tests.iter().map(Test::to_string).collect::<Vec<_>>().join(" and "))
    }
}
