import { distance } from 'fastest-levenshtein';

const LONGEST = 100;

/** The known word that this one is probably a slip for. Two swapped letters count as one slip. */
export function nearMiss(word: string, known: readonly string[]): string | undefined {
  if (known.includes(word) || word.length > LONGEST) return undefined;
  const fold = (text: string): string => text.toLowerCase().replace(/[-_]/g, '');
  const letters = (text: string): string => fold(text).split('').sort().join('');
  const slips = (other: string): number => {
    const edits = distance(fold(word), fold(other));
    return edits === 2 && letters(word) === letters(other) ? 1 : edits;
  };
  const [best] = known.toSorted((a, b) => slips(a) - slips(b));
  return best !== undefined && slips(best) <= 1 + Math.floor(best.length / 8) ? best : undefined;
}
