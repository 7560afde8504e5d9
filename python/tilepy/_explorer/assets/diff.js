// Differences between two sequences, by their longest common subsequence.

const MOST_CELLS = 16e6;

// Pairs [position in a, position in b], with -1 where a side has no such item.
function align(a, b) {
  const numbers = new Map();
  const numbered = items => Int32Array.from(items, item => numbers.get(item) ?? numbers.set(item, numbers.size).get(item));
  const pairs = [];
  alignRange(numbered(a), 0, a.length, numbered(b), 0, b.length, pairs);
  return pairs;
}

function alignRange(a, aStart, aEnd, b, bStart, bEnd, pairs) {
  while (aStart < aEnd && bStart < bEnd && a[aStart] === b[bStart]) pairs.push([aStart++, bStart++]);
  let tail = 0;
  while (aStart < aEnd && bStart < bEnd && a[aEnd - 1] === b[bEnd - 1]) aEnd--, bEnd--, tail++;
  if ((aEnd - aStart) * (bEnd - bStart) > MOST_CELLS) {
    // Halves keep it quick, at the price of a diff that may not be the shortest.
    const aMiddle = (aStart + aEnd) >> 1, bMiddle = (bStart + bEnd) >> 1;
    alignRange(a, aStart, aMiddle, b, bStart, bMiddle, pairs);
    alignRange(a, aMiddle, aEnd, b, bMiddle, bEnd, pairs);
  } else {
    alignExactly(a, aStart, aEnd - aStart, b, bStart, bEnd - bStart, pairs);
  }
  for (let at = 0; at < tail; at++) pairs.push([aEnd + at, bEnd + at]);
}

function alignExactly(a, aStart, rows, b, bStart, columns, pairs) {
  const width = columns + 1, common = new Uint16Array((rows + 1) * width);
  for (let i = rows - 1; i >= 0; i--) {
    for (let j = columns - 1, at = i * width + j; j >= 0; j--, at--) {
      const same = a[aStart + i] === b[bStart + j];
      common[at] = same ? common[at + width + 1] + 1 : Math.max(common[at + width], common[at + 1]);
    }
  }
  for (let i = 0, j = 0; i < rows || j < columns; ) {
    const at = i * width + j;
    if (i < rows && j < columns && a[aStart + i] === b[bStart + j]) pairs.push([aStart + i++, bStart + j++]);
    else if (j === columns || (i < rows && common[at + width] >= common[at + 1])) pairs.push([aStart + i++, -1]);
    else pairs.push([-1, bStart + j++]);
  }
}

// Sets what was removed beside what was added in its place: [left, right, whether they differ].
function sideBySide(pairs) {
  const rows = [];
  let left = [], right = [];
  const flush = () => {
    for (let at = 0; at < Math.max(left.length, right.length); at++) rows.push([left[at] ?? -1, right[at] ?? -1, true]);
    left = [];
    right = [];
  };
  for (const [i, j] of pairs) {
    if (j < 0) left.push(i);
    else if (i < 0) right.push(j);
    else {
      flush();
      rows.push([i, j, false]);
    }
  }
  flush();
  return rows;
}
