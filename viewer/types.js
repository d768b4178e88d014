// The answers of src/view/, as far as the page reads them.

/** @typedef {Record<string, string | number | null | undefined>} Parameters */
/** @typedef {number | "nan" | "inf" | "-inf"} Value */

/**
 * @typedef {object} Overview
 * @property {string} title
 * @property {"trace" | "file" | "diff"} kind
 * @property {number} generation
 * @property {boolean} reading
 * @property {boolean} running
 * @property {?string} failure
 * @property {number} rows
 * @property {boolean} has_steps
 * @property {boolean} has_activations
 * @property {boolean} has_flow
 * @property {number[]} ranks
 * @property {?number} first Of a diff: the position of the first divergence among its pairs.
 */

/** @typedef {(state: Record<string, string>, overview: Overview) => Promise<Node[]>} View */

/** @typedef {{file: ?string, line: ?number}} Line */
/** @typedef {{name: ?string, rank: ?number, index: ?number, step?: ?number}} Address */
/** @typedef {Address & {shape: ?number[], abs_max: ?number, bad: boolean}} Reference */
/** @typedef {Reference & Line & Record<string, any>} Row */
/** @typedef {{dtype: string, tiny: number, normal: number, max: number}} Limits */
/** @typedef {Row & {inputs: Reference[], consumers: Reference[], limits: Limits[]}} Detail */
/** @typedef {{total: number, rows: Row[]}} Page */
/** @typedef {{counted: number, bins: {exponent: number, positive: number, negative: number}[]}} Histogram */

/**
 * @typedef {object} HopFields
 * @property {string} op
 * @property {string} kernel
 * @property {?Line} inner
 * @property {number} op_index
 * @property {?string} name
 * @property {?string} module
 * @property {?string} function
 * @property {?number} rank
 * @property {?number} step
 * @property {string} phase
 * @property {string} value
 * @property {number} bad
 * @property {number[]} shape
 * @property {number} omitted_before
 * @typedef {HopFields & Line} Hop
 */

/** @typedef {{name: string, since: number, steps: number[], abs_max: number[]}} Trend */

/**
 * @typedef {object} FaultFields
 * @property {string} summary
 * @property {string} cause
 * @property {?string} remedy
 * @property {?string} source
 * @property {?Hop} mask
 * @property {{first_line: ?number, lines: string[]}} context
 * @property {Hop[]} path
 * @property {Line & {summary: string}} reached
 * @property {Trend[]} run_up
 * @property {number[]} ranks
 * @property {number[]} spread
 * @property {number} times
 * @typedef {FaultFields & Hop} Fault
 */

/**
 * @typedef {object} Hit
 * @property {string} rule
 * @property {string} severity
 * @property {?string} tensor
 * @property {?number} step
 * @property {?number} rank
 * @property {?string} message
 * @property {Record<string, Value>} actual
 */

/**
 * @typedef {object} Verdict
 * @property {Fault[]} faults
 * @property {{summary: string}[]} harmless
 * @property {{what: string}[]} unobserved
 * @property {{rank: ?number, pid: number, step: ?number}[]} died
 * @property {Hit[]} hits
 * @property {number} ops
 * @property {number} ops_dropped
 * @property {number} status
 * @property {string} state
 */

/** @typedef {{hits: Hit[], skipped: {name: string, reason: string}[], unobserved: string[], tensors: number, status: number}} Check */

/** @typedef {{label: string, others: number, peaks: (?number)[], marks: number[]}} GridRow */
/** @typedef {{firsts: number[], lasts: number[], low: number, high: number, rows: GridRow[]}} Grid */
/** @typedef {{steps: number[], lows: (?number)[], highs: (?number)[], marks: number[]}} Curve */

/** @typedef {Record<"shape" | "axes" | "at" | "begin" | "end" | "block", number[]> & {planes: Value[][]}} Slice */

/** @typedef {Line & {name: ?string, op: ?string, module: ?string, dtype: ?string}} Side */

/**
 * @typedef {object} Pair
 * @property {Side} reference
 * @property {Side} candidate
 * @property {string} status
 * @property {?Value} rel_error
 * @property {?Value} own_error
 * @property {?Value} limit
 * @property {?Value} max_abs
 * @property {?string} explanation
 * @property {string} judged_by
 */

/**
 * @typedef {{kind: string, reason: string, remedy: string, at: ?Side}} Doubt
 *
 * @typedef {object} Diff
 * @property {string} verdict
 * @property {?Pair} first
 * @property {Doubt[]} doubts
 * @property {?{last: Side, checked: number, total: number}} reach
 * @property {Pair[]} pairs
 * @property {Side[]} span
 * @property {(Side & {side: string, covered: boolean, fails: boolean})[]} unpaired
 * @property {string[]} notes
 * @property {string[]} unobserved
 */

export {};
