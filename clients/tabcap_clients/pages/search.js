// The words in the search box, as a test of an entry.
const searchFor = (() => {
  const SINGULARS = [[/s$/, ""], [/es$/, ""], [/ies$/, "y"], [/ves$/, "f"], [/ves$/, "fe"], [/men$/, "man"], [/^people$/, "person"], [/^children$/, "child"]];
  const fold = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
  const literal = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

  function textOf(entry) {
    const captions = (entry.comparisons ?? []).flatMap(({ caption, changes }) => [caption, ...changes.flatMap((change) => [change.caption, change.label])]);
    const facets = (entry.facets ?? []).flatMap((facet) => Object.values(facet).flat());
    const facts = (entry.facts ?? []).map(([, value]) => value);
    return fold([entry.id, entry.title, entry.review, ...new Set([...captions, ...facets]), ...facts].join("\n"));
  }

  // A word also finds its singular, whole: "cars" finds "car", but not "cart".
  function formsOf(word) {
    const rules = word.length > 2 ? SINGULARS.filter(([ending]) => ending.test(word)) : [];
    return [literal(word), ...rules.map(([ending, singular]) => `${literal(word.replace(ending, singular))}(?![a-z])`)];
  }

  // Letters match from the start of a word, so "appeared" does not find "disappeared". A phrase in quotes occurs as it is.
  function patternOf([word, phrase]) {
    const start = /^[a-z]/.test(phrase ?? word) ? "(?<![a-z])" : "";
    return new RegExp(`${start}(?:${phrase ? literal(phrase) : formsOf(word).join("|")})`);
  }

  return (text) => {
    const patterns = [...fold(text).matchAll(/"([^"]+)"?|[^\s"]+/g)].map(patternOf);
    return (entry) => patterns.every((pattern) => pattern.test((entry.text ??= textOf(entry))));
  };
})();
