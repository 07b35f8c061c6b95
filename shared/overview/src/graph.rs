//! Lays the lineage graph out from left to right, with each table to the right of all that it reads.

use itertools::Itertools;
use serde::Serialize;

const HEIGHT: usize = 44;
const ROW: usize = 60;
const GAP: usize = 52;
/// The width of one letter of a label.
const LETTER: usize = 8;

#[derive(Debug, Serialize)]
pub struct Node {
    pub name: String,
    /// `source`, `ephemeral`, or a model's schema.
    pub kind: &'static str,
    pub rows: Option<u64>,
    pub failed: bool,
    /// The places of the nodes that it reads, which come before it.
    #[serde(skip)]
    pub reads: Vec<usize>,
}

#[derive(Debug, Serialize)]
pub struct Graph {
    width: usize,
    height: usize,
    nodes: Vec<(Node, Frame)>,
    /// SVG paths.
    edges: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
struct Frame {
    x: usize,
    y: usize,
    width: usize,
    height: usize,
}

/// A node, or a gap that lets an edge through a column.
struct Slot {
    node: Option<usize>,
    column: usize,
    /// Slots in the column before.
    after: Vec<usize>,
}

pub fn lay_out(nodes: Vec<Node>) -> Graph {
    let slots = slots(&nodes);
    let columns = slots.iter().enumerate().map(|(place, slot)| (slot.column, place)).into_group_map();
    let height =
        columns.values().map(|column| column.iter().map(|&place| room(&slots[place])).sum()).max().unwrap_or(0);
    let (mut frames, mut x) = (vec![Frame::default(); slots.len()], 0);
    for (_, mut column) in columns.into_iter().sorted() {
        // Facing the middle of what each slot reads keeps crossings few.
        column.sort_by_key(|&place| {
            let after = &slots[place].after;
            after.iter().map(|&before| frames[before].y).sum::<usize>() / after.len().max(1)
        });
        let letters = column.iter().filter_map(|&place| slots[place].node).map(|node| nodes[node].name.chars().count());
        let width = letters.max().unwrap_or(0).max(20) * LETTER + 24;
        let mut y = (height - column.iter().map(|&place| room(&slots[place])).sum::<usize>()) / 2;
        for place in column {
            let own = if slots[place].node.is_some() { HEIGHT } else { 0 };
            frames[place] = Frame { x, y: y + (room(&slots[place]) - own) / 2, width, height: own };
            y += room(&slots[place]);
        }
        x += width + GAP;
    }
    let edges = slots.iter().zip(&frames).flat_map(|(slot, to)| slot.after.iter().map(|&from| edge(frames[from], *to)));
    let edges = edges.collect();
    Graph { width: x.saturating_sub(GAP), height, nodes: nodes.into_iter().zip(frames).collect(), edges }
}

fn room(slot: &Slot) -> usize {
    if slot.node.is_some() { ROW } else { ROW / 3 }
}

/// The nodes' own slots in order, then the gaps. A node's long edges share one line of gaps.
fn slots(nodes: &[Node]) -> Vec<Slot> {
    let mut slots: Vec<Slot> = Vec::new();
    for (place, node) in nodes.iter().enumerate() {
        let column = node.reads.iter().map(|&read| slots[read].column + 1).max().unwrap_or(0);
        slots.push(Slot { node: Some(place), column, after: Vec::new() });
    }
    let mut lines: Vec<Vec<usize>> = (0..nodes.len()).map(|place| vec![place]).collect();
    for (place, node) in nodes.iter().enumerate() {
        for &read in &node.reads {
            let (line, span) = (&mut lines[read], slots[place].column - slots[read].column);
            while line.len() < span {
                let after = vec![line[line.len() - 1]];
                slots.push(Slot { node: None, column: slots[read].column + line.len(), after });
                line.push(slots.len() - 1);
            }
            slots[place].after.push(line[span - 1]);
        }
    }
    slots
}

fn edge(from: Frame, to: Frame) -> String {
    let (start, end, middle) = (from.y + from.height / 2, to.y + to.height / 2, to.x - GAP / 2);
    let through = if to.height == 0 { to.width } else { 0 };
    format!("M{} {start}C{middle} {start} {middle} {end} {} {end}h{through}", from.x + from.width, to.x)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_stand_to_the_right_of_what_they_read_and_never_overlap() {
        let reads: [&[usize]; 5] = [&[], &[], &[0], &[0, 1], &[0, 2, 3]];
        let node = |reads: &[usize]| Node {
            name: "n".into(),
            kind: "marts",
            rows: None,
            failed: false,
            reads: reads.to_vec(),
        };
        let graph = lay_out(reads.map(node).into());
        let frames: Vec<Frame> = graph.nodes.iter().map(|(_, frame)| *frame).collect();
        for (frame, reads) in frames.iter().zip(reads) {
            assert!(reads.iter().all(|&read| frames[read].x + frames[read].width < frame.x));
            assert!(frame.x + frame.width <= graph.width && frame.y + frame.height <= graph.height);
        }
        assert!(frames.iter().array_combinations().all(|[a, b]| a.x != b.x || a.y.abs_diff(b.y) >= ROW));
        assert_eq!(graph.edges.len(), 7, "six edges, of which one crosses a column");
    }
}
