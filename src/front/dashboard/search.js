// What the text in the search field matches.

const IPV4 = /^\d{1,3}(\.\d{1,3}){3}(:\d+)?$/;
const IPV6 = /^(?=.*::|(.*:){7})[\da-f:]*[\da-f]$/;
const WITH_PORT = /.:\d+$/;

/**
 * Joins the values that a search reads.
 * @param {(string | null | undefined | false)[]} values
 */
export const searchText = (values) => values.filter(Boolean).join("\n");

/**
 * A word matches anywhere, but a whole address and a word in quotes do not match a part of a longer one.
 * @param {string} word
 */
function pattern(word) {
  const isQuoted = /^".+"$/.test(word);
  const text = isQuoted ? word.slice(1, -1) : word;
  const literal = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  if (isQuoted) return `(?<![\\w.-])${literal}(?![\\w.-])`;
  if (IPV4.test(text)) return `(?<![\\d.])${literal}(?!\\.?\\d)`;
  if (IPV6.test(text)) return `(?<![\\da-f:])${literal}(?![\\da-f:])`;
  return WITH_PORT.test(text) ? `${literal}(?!\\d)` : literal;
}

export class Search {
  /** @param {string} query */
  constructor(query) {
    const words = query.toLowerCase().match(/"[^"]+"(?!\S)|\S+/g) ?? [];
    this.query = query;
    this.isEmpty = words.length === 0;
    this.terms = words.map((word) => new RegExp(pattern(word), "i"));
  }

  /**
   * Says whether the text has every word.
   * @param {string} text
   */
  matches(text) {
    return this.terms.every((term) => term.test(text));
  }

  /**
   * Gives where the text has one of the words, if it does.
   * @param {string} text
   */
  locate(text) {
    for (const term of this.terms) {
      const match = term.exec(text);
      if (match) return { start: match.index, end: match.index + match[0].length };
    }
    return null;
  }
}
