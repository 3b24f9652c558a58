// Lays a plan out in layers, between a node for the task and one for the answer.

const SWEEPS = 4;

/** `steps` have `id` and `after`. Gives layers of nodes in drawing order, and edges as the nodes that they pass. */
export function layOut(steps) {
  const node = (rank, fields) => ({ rank, before: [], behind: [], ...fields });
  const nodes = new Map(steps.map((step) => [step.id, node(0, { step })]));
  const parents = ({ step }) => [...step.after].map((id) => nodes.get(id)).filter(Boolean);
  const rank = (each) => (each.rank ||= 1 + Math.max(0, ...parents(each).map(rank)));
  const first = node(0, { end: "task" });
  const last = node(1 + Math.max(0, ...[...nodes.values()].map(rank)), { end: "answer" });
  const layers = Array.from({ length: last.rank + 1 }, () => []);
  for (const each of [first, ...nodes.values(), last]) layers[each.rank].push(each);

  const edges = [];
  function join(from, to) {
    // A long edge holds a lane in each layer that it crosses, so that it passes no step.
    const path = [from];
    for (let at = from.rank + 1; at < to.rank; at++) layers[at].push(path[path.push(node(at, { lane: true })) - 1]);
    path.push(to);
    for (const [index, each] of path.slice(1).entries()) {
      each.before.push(path[index]);
      path[index].behind.push(each);
    }
    edges.push(path);
  }
  for (const each of nodes.values())
    for (const from of parents(each).length ? parents(each) : [first]) join(from, each);
  for (const each of nodes.values()) if (!each.behind.length) join(each, last);

  // Each node moves towards the mean place of its neighbours, which undoes most crossings.
  const number = (layer) => layer.forEach((each, index) => (each.place = (index + 0.5) / layer.length));
  layers.forEach(number);
  for (let sweep = 0; sweep <= SWEEPS; sweep++) {
    const [side, order] = sweep % 2 ? ["behind", layers.toReversed()] : ["before", layers];
    for (const layer of order.slice(1)) {
      const pull = (each) => each[side].reduce((sum, other) => sum + other.place, 0) / each[side].length;
      number(layer.sort((a, b) => pull(a) - pull(b)));
    }
  }
  return { layers, edges };
}

/** Sets each node's `across`, near that of the nodes before it, and gives the breadth of the whole. */
export function spread(layers, breadthOf, gap) {
  for (const layer of layers) {
    // Nodes that would overlap join a block, which settles where they wish to be. Lanes give way to steps.
    const blocks = [];
    let offset = 0;
    for (const node of layer) {
      const steps = node.before.filter((other) => !other.lane);
      const guides = node.end || !steps.length ? node.before : steps;
      const wish = guides.reduce((sum, other) => sum + other.across, 0) / (guides.length || 1);
      node.across = offset + breadthOf(node) / 2;
      offset += breadthOf(node) + gap;
      const weight = node.lane ? 1 : 1000;
      let block = { nodes: [node], weight, shift: wish - node.across };
      while (blocks.at(-1)?.shift > block.shift) {
        const other = blocks.pop();
        const both = other.weight + block.weight;
        const shift = (other.shift * other.weight + block.shift * block.weight) / both;
        block = { nodes: [...other.nodes, ...block.nodes], weight: both, shift };
      }
      blocks.push(block);
    }
    for (const { nodes, shift } of blocks) for (const node of nodes) node.across += shift;
  }
  const nodes = layers.flat();
  const low = Math.min(...nodes.map((node) => node.across - breadthOf(node) / 2));
  for (const node of nodes) node.across -= low;
  return Math.max(...nodes.map((node) => node.across + breadthOf(node) / 2));
}
