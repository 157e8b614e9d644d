//! Follows a pickle's opcodes to a graph of nodes. Nodes point to each other by index, so that neither a cycle nor any
//! depth needs recursion to build or to drop.

use std::collections::{HashMap, HashSet};

use crate::decode::Undecoded;

/// Each adds at most one node. A Django model of ten fields takes about 70.
const MOST_OPCODES: usize = 1_000_000;

pub type Id = usize;

pub enum Node<'a> {
    None,
    Bool(bool),
    Int(i64),
    /// Two's complement, low byte first.
    Long(&'a [u8]),
    Float(f64),
    /// A `str` or `bytes`.
    Bytes(&'a [u8]),
    /// A class or function, by module and name.
    Global(&'a [u8], &'a [u8]),
    /// A list, tuple or set.
    List(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Call(Box<Call>),
    /// Kept outside the pickle.
    External,
}

/// An object: how it is made, and what is then put in it.
#[derive(Default)]
pub struct Call {
    pub callable: Id,
    pub arguments: Id,
    /// Made by `__new__` alone, as instances are unless their class says otherwise.
    pub is_new: bool,
    pub state: Option<Id>,
    pub items: Vec<Id>,
    pub entries: Vec<Id>,
}

#[derive(Default)]
pub struct Graph<'a> {
    pub nodes: Vec<Node<'a>>,
    /// The nodes that are used more than once.
    pub shared: HashSet<Id>,
}

/// Takes what lies between PROTO and STOP, and gives the graph and its root.
pub fn build(program: &[u8]) -> Result<(Graph<'_>, Id), Undecoded> {
    let mut machine = Machine { rest: program, ..Machine::default() };
    for _ in 0..MOST_OPCODES {
        match (machine.rest, &machine.stack[..]) {
            ([], &[root]) => return Ok((machine.graph, root)),
            _ => machine.step().ok_or(Undecoded::Unknown)?,
        }
    }
    Err(Undecoded::TooLarge)
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    graph: Graph<'a>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

impl<'a> Machine<'a> {
    /// The names are those of Python's `pickletools`.
    fn step(&mut self) -> Option<()> {
        let opcode = *self.rest.split_off_first()?;
        match opcode {
            0x95 => self.number(8).map(drop),                                       // FRAME
            b'N' => self.push(|_| Some(Node::None)),                                // NONE
            0x88 | 0x89 => self.push(|_| Some(Node::Bool(opcode == 0x88))),         // NEWTRUE, NEWFALSE
            b'K' => self.push(|it| Some(Node::Int(it.number(1)? as i64))),          // BININT1
            b'M' => self.push(|it| Some(Node::Int(it.number(2)? as i64))),          // BININT2
            b'J' => self.push(|it| Some(Node::Int((it.number(4)? as i32).into()))), // BININT
            0x8a => self.push(|it| it.counted(1).map(Node::Long)),                  // LONG1
            0x8b => self.push(|it| it.counted(4).map(Node::Long)),                  // LONG4
            b'G' => self.push(|it| Some(Node::Float(f64::from_bits(it.number(8)?.swap_bytes())))), // BINFLOAT
            // BINUNICODE, BINBYTES and BINSTRING, with lengths of each width
            0x8c | b'C' | b'U' => self.push(|it| it.counted(1).map(Node::Bytes)),
            b'X' | b'B' | b'T' => self.push(|it| it.counted(4).map(Node::Bytes)),
            0x8d | 0x8e | 0x96 => self.push(|it| it.counted(8).map(Node::Bytes)),
            b']' | b')' | 0x8f => self.push(|_| Some(Node::List(Vec::new()))), // EMPTY_LIST, EMPTY_TUPLE, EMPTY_SET
            b'}' => self.push(|_| Some(Node::Dict(Vec::new()))),               // EMPTY_DICT
            0x85..=0x87 => self.push(|it| it.pop((opcode - 0x84).into()).map(Node::List)), // TUPLE1 to TUPLE3
            b't' | 0x91 => self.push(|it| it.pop_to_mark().map(Node::List)),   // TUPLE, FROZENSET
            b'c' => self.push(|it| Some(Node::Global(it.line()?, it.line()?))), // GLOBAL
            0x93 => self.push(Self::global),                                   // STACK_GLOBAL
            b'R' | 0x81 => self.push(|it| it.call(2, opcode == 0x81)),         // REDUCE, NEWOBJ
            0x92 => self.push(|it| it.call(3, true)),                          // NEWOBJ_EX
            0x82..=0x84 => self.push(|it| it.number(1 << (opcode - 0x82)).and(Some(Node::External))), // EXT1 to EXT4
            b'Q' => self.push(|it| it.pop(1).and(Some(Node::External))),       // BINPERSID
            b'a' => self.pop(1).and_then(|item| self.append(item)),            // APPEND
            b'e' | 0x90 => self.pop_to_mark().and_then(|items| self.append(items)), // APPENDS, ADDITEMS
            b's' => self.pop(2).and_then(|entry| self.insert(entry)),          // SETITEM
            b'u' => self.pop_to_mark().and_then(|entries| self.insert(entries)), // SETITEMS
            b'b' => self.set_state(),                                          // BUILD
            b'(' => self.mark(),                                               // MARK
            b'0' => self.stack.pop().map(drop),                                // POP
            b'1' => self.pop_to_mark().map(drop),                              // POP_MARK
            0x94 => self.remember(self.memo.len() as u64),                     // MEMOIZE
            b'q' => self.number(1).and_then(|index| self.remember(index)),     // BINPUT
            b'r' => self.number(4).and_then(|index| self.remember(index)),     // LONG_BINPUT
            b'h' => self.number(1).and_then(|index| self.recall(index)),       // BINGET
            b'j' => self.number(4).and_then(|index| self.recall(index)),       // LONG_BINGET
            _ => None,
        }
    }

    fn number(&mut self, width: usize) -> Option<u64> {
        Some(self.rest.split_off(..width)?.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.number(width)?.try_into().ok()?;
        self.rest.split_off(..length)
    }

    fn line(&mut self) -> Option<&'a [u8]> {
        let end = self.rest.iter().position(|byte| *byte == b'\n')?;
        self.rest.split_off(..end + 1)?.strip_suffix(b"\n")
    }

    fn push(&mut self, make: impl FnOnce(&mut Self) -> Option<Node<'a>>) -> Option<()> {
        let node = make(self)?;
        self.stack.push(self.graph.nodes.len());
        self.graph.nodes.push(node);
        Some(())
    }

    fn pop(&mut self, count: usize) -> Option<Vec<Id>> {
        Some(self.stack.drain(self.stack.len().checked_sub(count)?..).collect())
    }

    fn mark(&mut self) -> Option<()> {
        self.marks.push(self.stack.len());
        Some(())
    }

    fn pop_to_mark(&mut self) -> Option<Vec<Id>> {
        let count = self.stack.len().checked_sub(self.marks.pop()?)?;
        self.pop(count)
    }

    fn top(&mut self) -> Option<&mut Node<'a>> {
        self.graph.nodes.get_mut(*self.stack.last()?)
    }

    fn global(&mut self) -> Option<Node<'a>> {
        match [self.stack.pop()?, self.stack.pop()?].map(|id| &self.graph.nodes[id]) {
            [Node::Bytes(name), Node::Bytes(module)] => Some(Node::Global(module, name)),
            _ => None,
        }
    }

    fn call(&mut self, operands: usize, is_new: bool) -> Option<Node<'a>> {
        let [callable, arguments, ..] = self.pop(operands)?[..] else { return None };
        Some(Node::Call(Box::new(Call { callable, arguments, is_new, ..Call::default() })))
    }

    fn append(&mut self, more: Vec<Id>) -> Option<()> {
        match self.top()? {
            Node::List(items) => items.extend(more),
            Node::Call(call) => call.items.extend(more),
            _ => return None,
        }
        Some(())
    }

    fn insert(&mut self, more: Vec<Id>) -> Option<()> {
        match self.top().filter(|_| more.len().is_multiple_of(2))? {
            Node::Dict(entries) => entries.extend(more),
            Node::Call(call) => call.entries.extend(more),
            _ => return None,
        }
        Some(())
    }

    fn set_state(&mut self) -> Option<()> {
        let state = self.stack.pop()?;
        let Node::Call(call) = self.top()? else { return None };
        call.state = Some(state);
        Some(())
    }

    fn remember(&mut self, index: u64) -> Option<()> {
        self.memo.insert(index as usize, *self.stack.last()?);
        Some(())
    }

    fn recall(&mut self, index: u64) -> Option<()> {
        let id = *self.memo.get(&(index as usize))?;
        self.graph.shared.insert(id);
        self.stack.push(id);
        Some(())
    }
}
