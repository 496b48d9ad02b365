//! Fast JSON parsing for records that share a layout.
//!
//! Records from one program differ in their values and seldom in anything else. A *shape* is the
//! text between the values of a record that the scanner has accepted: keys, punctuation and spacing.
//! That text is its *literals*, and the values sit in its *holes*. Text that has the same literals
//! with a valid value in each hole is valid too, and where each member lies follows without looking
//! at a key. Shapes with the same start share a path in a tree.

use super::scan::Scanner;
use super::value::{JsonKind, Value};

const MAX_HOLES: usize = 63;
/// This and `MAX_BRANCHES` bound the cost of input whose keys never repeat. The scanner reads such input as usual.
const MAX_SHAPES: usize = 256;
const MAX_BRANCHES: usize = 12;
/// Objects deeper than this are one hole, as all arrays are.
const MAX_DEPTH: usize = 4;

/// What follows a literal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Hole {
    /// A string's content. Its quotes belong to the literals round it.
    String,
    /// Any value, inside this many objects.
    Value(usize),
    End,
}

#[derive(Debug)]
struct Edge {
    /// The literal's first 32 bytes. With `mask`, which marks the bytes in use, they are compared without a loop.
    head: [u64; 4],
    mask: [u64; 4],
    literal: Box<[u8]>,
    hole: Hole,
    /// The next node or, at the end, the shape.
    next: usize,
}

fn words(bytes: &[u8; 32]) -> [u64; 4] {
    std::array::from_fn(|word| u64::from_le_bytes(bytes[8 * word..][..8].try_into().expect("8 bytes")))
}

impl Edge {
    fn new(literal: &[u8], hole: Hole, next: usize) -> Self {
        let head = words(&std::array::from_fn(|index| literal.get(index).copied().unwrap_or(0)));
        let mask = words(&std::array::from_fn(|index| if index < literal.len() { 0xff } else { 0 }));
        Self { head, mask, literal: literal.into(), hole, next }
    }

    #[inline(always)]
    fn starts(&self, rest: &[u8]) -> bool {
        let Some(start) = rest.first_chunk().map(words) else { return rest.starts_with(&self.literal) };
        let difference = (0..4).fold(0, |bits, word| bits | (start[word] & self.mask[word]) ^ self.head[word]);
        difference == 0 && (self.literal.len() <= 32 || rest.starts_with(&self.literal))
    }
}

/// A position in any record of one shape.
#[derive(Debug, Clone, Copy)]
struct Position {
    /// The index of the literal that the position is in, or just after.
    literal: u8,
    offset: u32,
}

/// Where a value lies in any record of one shape.
#[derive(Debug, Clone, Copy)]
pub struct Slot {
    from: Position,
    to: Position,
    /// `None` for a hole that takes any value.
    kind: Option<JsonKind>,
    /// The bits of [`Offsets::irregular`] that make this value irregular.
    irregular: u64,
}

/// Where the literals of one record start.
#[derive(Debug)]
pub(crate) struct Offsets {
    starts: [u32; MAX_HOLES + 1],
    /// A bit for each hole that holds an escape or white space. The top bit is always set.
    irregular: u64,
}

const ALWAYS: u64 = 1 << MAX_HOLES;

impl Offsets {
    #[inline(always)]
    pub(crate) fn value<'a>(&self, text: &'a str, slot: &Slot) -> Value<'a> {
        // The mask spares a bounds check.
        let place = |at: Position| (self.starts[usize::from(at.literal) & MAX_HOLES] + at.offset) as usize;
        let raw = &text[place(slot.from)..place(slot.to)];
        Value::new(raw, slot.kind.unwrap_or_else(|| JsonKind::of(raw)), self.irregular & slot.irregular != 0)
    }
}

/// A record whose shape is being learnt.
pub struct Sample<'a> {
    text: &'a str,
    holes: Vec<(std::ops::Range<usize>, Hole)>,
}

impl<'a> Sample<'a> {
    fn offset(&self, value: Value<'a>) -> usize {
        value.raw().as_ptr().addr() - self.text.as_ptr().addr()
    }

    fn find_holes(&mut self, value: Value<'a>, depth: usize) {
        let (start, length) = (self.offset(value), value.raw().len());
        match value.kind() {
            JsonKind::String => self.holes.push((start + 1..start + length - 1, Hole::String)),
            JsonKind::Object if depth < MAX_DEPTH => {
                value.for_each_member(|_, inner| self.find_holes(inner, depth + 1))
            }
            _ => self.holes.push((start..start + length, Hole::Value(depth))),
        }
    }

    fn position(&self, offset: usize) -> Position {
        let literal = self.holes.partition_point(|(range, _)| range.end <= offset);
        let literal_start = self.holes[..literal].last().map_or(0, |(range, _)| range.end);
        Position { literal: literal as u8, offset: (offset - literal_start) as u32 }
    }

    /// The slot of a key or value of the sample, at most three objects deep.
    pub(crate) fn slot(&self, value: Value<'a>) -> Slot {
        let (start, end) = (self.offset(value), self.offset(value) + value.raw().len());
        let (from, to) = (self.position(start), self.position(end));
        let (mut is_hole, mut holes) = (false, 0);
        for index in usize::from(from.literal)..usize::from(to.literal) {
            let (range, hole) = &self.holes[index];
            is_hole |= *range == (start..end);
            // An escape inside an object does not stop the object being copied as it stands.
            if value.kind() != JsonKind::Object || *hole != Hole::String {
                holes |= 1 << index;
            }
        }
        let is_always = (value.kind() == JsonKind::Object || from.literal == to.literal) && value.is_irregular();
        Slot {
            from,
            to,
            kind: (!is_hole).then_some(value.kind()),
            irregular: holes | if is_always { ALWAYS } else { 0 },
        }
    }
}

/// The shapes seen so far, each with the caller's `Plan` for reading records of that shape.
#[derive(Debug)]
pub(crate) struct Shapes<Plan> {
    nodes: Vec<Vec<Edge>>,
    plans: Vec<Plan>,
    offsets: Offsets,
    /// The number of failed attempts to learn a shape. They count towards `MAX_SHAPES`.
    refused: usize,
}

impl<Plan> Default for Shapes<Plan> {
    fn default() -> Self {
        Self {
            nodes: vec![Vec::new()],
            plans: Vec::new(),
            offsets: Offsets { starts: [0; MAX_HOLES + 1], irregular: 0 },
            refused: 0,
        }
    }
}

impl<Plan> Shapes<Plan> {
    /// The plan for this text, if it is valid JSON of a known shape.
    #[inline]
    pub(crate) fn recognise(&mut self, text: &str) -> Option<(&Plan, &Offsets)> {
        let bytes = text.as_bytes();
        let (mut node, mut at, mut irregular) = (0, 0, ALWAYS);
        'literals: for (index, start) in self.offsets.starts.iter_mut().enumerate() {
            *start = u32::try_from(at).ok()?;
            let rest = bytes.get(at..)?;
            for edge in self.nodes[node].iter().filter(|edge| edge.starts(rest)) {
                let after = at + edge.literal.len();
                let filled = match edge.hole {
                    Hole::String => Scanner::string_content(text, after),
                    // A string or an object there belongs to another edge, or to a shape not yet learnt.
                    Hole::Value(depth) if depth < MAX_DEPTH && matches!(bytes.get(after), Some(b'"' | b'{')) => None,
                    Hole::Value(depth) => Scanner::value_at(text, after, depth),
                    Hole::End if after == bytes.len() => {
                        self.offsets.irregular = irregular;
                        return Some((&self.plans[edge.next], &self.offsets));
                    }
                    Hole::End => None,
                };
                if let Some((end, is_irregular)) = filled {
                    (node, at, irregular) = (edge.next, end, irregular | u64::from(is_irregular) << index);
                    continue 'literals;
                }
            }
            break;
        }
        None
    }

    /// Learns the shape of text that holds one object, if there is room.
    pub(crate) fn learn<'a>(&mut self, text: &'a str, plan: impl FnOnce(&Sample<'a>) -> Plan) {
        if self.plans.len() + self.refused < MAX_SHAPES && self.try_learn(text, plan).is_none() {
            self.refused += 1;
        }
    }

    fn try_learn<'a>(&mut self, text: &'a str, plan: impl FnOnce(&Sample<'a>) -> Plan) -> Option<()> {
        let mut sample = Sample { text, holes: Vec::new() };
        sample.find_holes(Value::parse(text).ok().filter(|value| value.kind() == JsonKind::Object)?, 0);
        if sample.holes.len() > MAX_HOLES {
            return None;
        }
        let (mut node, mut at) = (0, 0);
        for (range, hole) in sample.holes.iter().cloned().chain([(text.len()..text.len(), Hole::End)]) {
            let literal = &text.as_bytes()[at..range.start];
            let known = self.nodes[node]
                .iter()
                .find(|edge| *edge.literal == *literal && edge.hole == hole)
                .map(|edge| edge.next);
            let next = match (known, hole) {
                (Some(_), Hole::End) => return None,
                (Some(next), _) => next,
                (None, _) if self.nodes[node].len() == MAX_BRANCHES => return None,
                (None, _) => {
                    let next = if hole == Hole::End { self.plans.len() } else { self.nodes.len() };
                    self.nodes[node].push(Edge::new(literal, hole, next));
                    self.nodes.push(Vec::new());
                    next
                }
            };
            (node, at) = (next, range.end);
        }
        self.plans.push(plan(&sample));
        Some(())
    }
}
