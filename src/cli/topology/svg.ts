// Draws each network as a bus, each node as a card under the buses, and each interface as a dot on the
// vertical line that joins its card to its network's bus.
import { printable } from '../../model/text.ts';
import { byName, type Port, type Segment } from './tree.ts';

interface Line extends Port {
  /** The index of its network. */
  readonly segment: number;
}

interface Card {
  readonly title: string;
  readonly lines: readonly Line[];
  readonly segments: readonly number[];
}

const COLOURS = [
  '#0072b2',
  '#d55e00',
  '#009e73',
  '#9a4fb0',
  '#b8860b',
  '#1c9bc2',
  '#c2477e',
  '#5f6b2e',
  '#7a5230',
  '#4b4fc4',
];
const INK = { text: '#1f2933', faint: '#66727f', problem: '#c81e1e', card: '#f6f8fa', edge: '#cbd2d9' };
/** The font is monospaced, so that widths are known with no renderer. */
const CHARACTER_WIDTH = 7.3;
const MARGIN = 24;
const GAP = 20;
const PAD = 12;
const ROW = 19;
/** Between the vertical lines that join a card to the buses. */
const RAIL = 14;
const HEAD = 30;
const LINES_PER_CARD = 40;
const PAGE_WIDTH = 1500;
const LONGEST_NAME = 44;

const colourOf = (segment: number): string => COLOURS[segment % COLOURS.length] ?? INK.text;
const widest = (texts: readonly string[]): number =>
  texts.reduce((most, { length }) => Math.max(most, length), 0) * CHARACTER_WIDTH;
const ownerOf = ({ owner }: Line): string => printable(owner, LONGEST_NAME);
const detailOf = (line: Line): string =>
  printable([line.interface, ...line.addresses, line.problem ?? []].flat().join(' '), 80);

function text(x: number, y: number, content: string, fill: string, bold = false): string {
  const escaped = printable(content).replace(/[&<>\ufffe\uffff]/g, (character) =>
    character > '>' ? '?' : `&#${character.charCodeAt(0)};`,
  );
  return `<text x="${Math.round(x)}" y="${y + 4}" fill="${fill}"${bold ? ' font-weight="bold"' : ''}>${escaped}</text>`;
}

function stroke(path: string, colour: string, width: number): string {
  return `<path d="${path}" stroke="${colour}" stroke-width="${width}" stroke-linecap="round"/>`;
}

function dot(x: number, y: number, colour: string, hollow = false): string {
  return `<circle cx="${x}" cy="${y}" r="3.5" fill="${hollow ? '#fff' : colour}" stroke="${colour}" stroke-width="1.5"/>`;
}

function cardsOf(segments: readonly Segment[]): Card[] {
  const nodes = new Map<string, Line[]>();
  for (const [segment, { nodes: members }] of segments.entries()) {
    for (const { name, ports } of members)
      nodes.set(name, [...(nodes.get(name) ?? []), ...ports.map((port) => ({ ...port, segment }))]);
  }
  return [...nodes]
    .sort(([a], [b]) => byName(a, b))
    .flatMap(([name, all]) => {
      all.sort((a, b) => byName(a.owner, b.owner) || byName(a.interface, b.interface));
      const parts = Math.ceil(all.length / LINES_PER_CARD);
      const size = Math.ceil(all.length / parts);
      return Array.from({ length: parts }, (_, part) => {
        const lines = all.slice(part * size, (part + 1) * size);
        const title = printable(name, LONGEST_NAME) + (parts > 1 ? ` (${part + 1} of ${parts})` : '');
        return {
          title,
          lines,
          segments: [...new Set(lines.map(({ segment }) => segment))].sort((a, b) => a - b),
        };
      });
    });
}

const railsOf = (card: Card): number => PAD + card.segments.length * RAIL;
const heightOf = (card: Card): number => HEAD + card.lines.length * ROW + PAD / 2;

function widthOf(card: Card): number {
  const lines = widest(card.lines.map(ownerOf)) + GAP + widest(card.lines.map(detailOf));
  return Math.ceil(railsOf(card) + PAD + Math.max(lines, widest([card.title])) + PAD);
}

function drawCard(
  card: Card,
  { x, y, width }: { x: number; y: number; width: number },
  busOf: (segment: number) => number,
): string[] {
  const railOf = (segment: number): number => x + PAD + RAIL / 2 + card.segments.indexOf(segment) * RAIL;
  const rowOf = (at: number): number => y + HEAD + at * ROW + ROW / 2;
  const left = x + railsOf(card) + PAD;
  const details = left + widest(card.lines.map(ownerOf)) + GAP;
  return [
    `<rect x="${x}" y="${y}" width="${width}" height="${heightOf(card)}" rx="8" fill="${INK.card}" stroke="${INK.edge}"/>`,
    text(left, y + HEAD / 2 + 2, card.title, INK.text, true),
    ...card.segments.flatMap((segment) => [
      stroke(
        `M${railOf(segment)} ${busOf(segment)}V${rowOf(card.lines.findLastIndex((line) => line.segment === segment))}`,
        colourOf(segment),
        1.5,
      ),
      dot(railOf(segment), busOf(segment), colourOf(segment)),
    ]),
    ...card.lines.flatMap((line, at) => [
      stroke(`M${railOf(line.segment)} ${rowOf(at)}H${left - 6}`, colourOf(line.segment), 0.75),
      dot(
        railOf(line.segment),
        rowOf(at),
        line.problem ? INK.problem : colourOf(line.segment),
        line.problem !== undefined,
      ),
      card.lines[at - 1]?.owner === line.owner ? '' : text(left, rowOf(at), ownerOf(line), INK.text),
      text(
        details,
        rowOf(at),
        detailOf(line),
        line.problem ? INK.problem : colourOf(line.segment),
        line.problem !== undefined,
      ),
    ]),
  ];
}

export function drawSvg(segments: readonly Segment[]): string {
  const cards = cardsOf(segments);
  const names = segments.map(({ name }) => printable(name, LONGEST_NAME));
  const start = Math.ceil(MARGIN + widest(names) + PAD);
  const cardWidth = cards.reduce((most, card) => Math.max(most, widthOf(card)), 0);
  const perRow = Math.max(1, Math.min(cards.length, Math.floor((PAGE_WIDTH - start) / (cardWidth + GAP))));
  const descriptions = segments.map(({ description }) => printable(description, 160));
  const width = Math.ceil(start + Math.max(perRow * (cardWidth + GAP), widest(descriptions) + GAP, 200));

  const shapes = segments.flatMap((_, at) => [
    text(MARGIN, MARGIN + at * ROW, names[at] ?? '', colourOf(at), true),
    text(start, MARGIN + at * ROW, descriptions[at] ?? '', INK.faint),
  ]);
  if (segments.length === 0) shapes.push(text(MARGIN, MARGIN, 'No networks found.', INK.faint));
  let y = MARGIN + segments.length * ROW + GAP;
  for (let first = 0; first < cards.length; first += perRow) {
    const row = cards.slice(first, first + perRow);
    const buses = [...new Set(row.flatMap((card) => card.segments))].sort((a, b) => a - b);
    const top = y;
    const busOf = (segment: number): number => top + buses.indexOf(segment) * ROW;
    for (const bus of buses)
      shapes.push(
        text(MARGIN, busOf(bus), names[bus] ?? '', colourOf(bus)),
        stroke(`M${start} ${busOf(bus)}H${width - GAP}`, colourOf(bus), 3),
      );
    y += buses.length * ROW;
    for (const [at, card] of row.entries())
      shapes.push(...drawCard(card, { x: start + at * (cardWidth + GAP), y, width: cardWidth }, busOf));
    y += Math.max(...row.map(heightOf)) + GAP + PAD;
  }
  const font = `font-family="ui-monospace, 'DejaVu Sans Mono', Menlo, Consolas, monospace" font-size="12"`;
  const head = `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${y}" viewBox="0 0 ${width} ${y}" ${font}>`;
  return [
    head,
    '<title>Networks, nodes and Pods</title>',
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...shapes.filter(Boolean),
    '</svg>',
    '',
  ].join('\n');
}
