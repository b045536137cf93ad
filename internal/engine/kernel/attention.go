package kernel

import (
	"sync"

	"github.com/assay/assay/internal/engine/stride"
)

// Attention holds the operands of multi-head attention, laid out as stride.Heads describes. Ranges has two values for
// each query of each sequence: the first key that the query attends to, and the key after the last.
//
// Attention works on one block of queries of one head at a time, so it never stores the scores of all pairs. The block
// reads the keys from the first to the last block of keys that any of its queries sees. A key in that span that a query
// does not see is a term of +0 in that query's sums.
type Attention struct {
	stride.Heads
	Q, K, V, Ranges []float32
}

// AttentionGradients holds the further operands and the results of the gradient of attention.
type AttentionGradients struct {
	// Result is the gradient of the attention's result, and LogSums is what Attend wrote. Overlaps has, for each query
	// and head, the dot product of the attention's result with that result's gradient.
	Result, LogSums, Overlaps []float32
	// Queries, Keys and Values receive the gradients. Keys and Values have an entry for each query head.
	Queries, Keys, Values []float32
}

// A queryBlock is one block of queries of one head, together with the span of keys that the block reads.
type queryBlock struct {
	*Attention
	e              *Engine // an engine of one thread
	sequence, head int
	first, count   int // the block's queries
	from, to       int // the span of keys
	// visible holds the range of keys that each query sees, counted from the start of the span.
	visible [stride.AttentionBlock][2]int
	scratch [2][]float32
}

var queryBlocks = sync.Pool{New: func() any { return new(queryBlock) }}

// eachQueryBlock visits the blocks of queries of every head. The blocks of one head are visited in order, and never two
// at once.
func (e *Engine) eachQueryBlock(a Attention, visit func(b *queryBlock)) {
	type progress struct{ head, firstQuery int }
	alone, heads := &Engine{simd: e.simd, threads: 1}, a.Batch*a.QueryHeads
	waiting := make(chan progress, heads)
	for head := range heads {
		waiting <- progress{head: head}
	}
	e.Spread(heads, 1, 4*LeastPerThread/(a.Queries*a.Keys*a.Width), func(int, int) {
		b := queryBlocks.Get().(*queryBlock)
		b.Attention, b.e = &a, alone
		for at, found := takeIfAny(waiting); found; at, found = takeIfAny(waiting) {
			b.sequence, b.head = at.head/a.QueryHeads, at.head%a.QueryHeads
			for b.first = at.firstQuery; b.first < a.Queries; b.first += stride.AttentionBlock {
				b.locate()
				visit(b)
				// Once too few heads are left for every thread to get another, the last heads take turns, so that all
				// threads end together.
				if left := len(waiting); left > 0 && left < e.threads {
					waiting <- progress{at.head, b.first + stride.AttentionBlock}
					break
				}
			}
		}
		b.Attention = nil
		queryBlocks.Put(b)
	})
}

// takeIfAny receives from a channel without waiting.
func takeIfAny[T any](c chan T) (value T, found bool) {
	select {
	case value = <-c:
		return value, true
	default:
		return value, false
	}
}

// locate works out which keys the block's queries see.
func (b *queryBlock) locate() {
	b.count, b.from, b.to = min(stride.AttentionBlock, b.Queries-b.first), b.Keys, 0
	for i := range b.count {
		asked := b.Ranges[2*(b.sequence*b.Queries+b.first+i):]
		from, to := b.Visible(b.first+i, asked[0], asked[1])
		b.visible[i], b.from, b.to = [2]int{from, to}, min(b.from, from), max(b.to, to)
	}
	b.from -= b.from % stride.AttentionBlock
	b.to = min(roundUp(b.to, stride.AttentionBlock), b.Keys)
	for i := range b.count {
		b.visible[i][0] -= b.from
		b.visible[i][1] -= b.from
	}
}

// tokens views count tokens of one head as the rows of a matrix. data has the shape [Batch, length, heads, Width].
func (b *queryBlock) tokens(data []float32, length, heads, first, count int) Matrices {
	head := b.head / (b.QueryHeads / heads)
	return Matrices{
		Data: data, Origin: ((b.sequence*length+first)*heads + head) * b.Width,
		Matrices: stride.Matrices{Rows: stride.Along(count, heads*b.Width), Cols: stride.Along(b.Width, 1)},
	}
}

func (b *queryBlock) byQuery(data []float32) Matrices {
	return b.tokens(data, b.Queries, b.QueryHeads, b.first, b.count)
}

func (b *queryBlock) byKey(data []float32, heads int) Matrices {
	return b.tokens(data, b.Keys, heads, b.from, b.to-b.from)
}

// index returns the position of the block's ith query in a tensor of the shape [Batch, Queries, QueryHeads].
func (b *queryBlock) index(i int) int { return (b.sequence*b.Queries+b.first+i)*b.QueryHeads + b.head }

// matrix returns one of the block's scratch buffers as a row-major matrix with undefined contents.
func (b *queryBlock) matrix(buffer, rows, cols int) Matrices {
	if cap(b.scratch[buffer]) < rows*cols {
		b.scratch[buffer] = NewValues(2 * rows * cols)
	}
	return RowMajor(b.scratch[buffer][:rows*cols], rows, cols)
}

// pairs returns the dot product of each of the block's rows of left with each of the span's rows of right.
func (b *queryBlock) pairs(buffer int, left, right []float32) Matrices {
	m := b.matrix(buffer, b.count, b.to-b.from)
	b.e.Product(m, b.byQuery(left), b.byKey(right, b.KeyHeads).Transposed(), nil)
	return m
}

// row returns the ith query's row of a matrix that pairs returned.
func (b *queryBlock) row(m Matrices, i int) []float32 { return m.Data[i*(b.to-b.from):][:b.to-b.from] }

// hide sets to +0 the entries of the ith query's row that belong to keys that the query does not see.
func (b *queryBlock) hide(row []float32, i int) {
	clear(row[:b.visible[i][0]])
	clear(row[b.visible[i][1]:])
}

// weigh turns the ith query's row of scores into exp(score - shift), and into +0 where the key is hidden.
func (b *queryBlock) weigh(row []float32, i int, shift float32) {
	lines := row[b.visible[i][0]&^(line-1) : min(roundUp(b.visible[i][1], line), len(row))]
	b.e.AddScalar(lines, lines, -shift)
	b.e.Exp(lines, lines)
	b.hide(row, i)
}

func (b *queryBlock) scores() Matrices {
	m := b.pairs(0, b.Q, b.K)
	b.e.MulScalar(m.Data, m.Data, b.Scale)
	return m
}

// Attend writes the result of attention to out, which is laid out like the queries. For each query and head, logSums
// receives the logarithm of the sum of exp(score) over the keys that the query sees.
func (e *Engine) Attend(out, logSums []float32, a Attention) {
	e.eachQueryBlock(a, func(b *queryBlock) {
		var sums [stride.AttentionBlock]float32
		weights := b.scores()
		for i := range b.count {
			row := b.row(weights, i)
			top := b.e.largest(row[b.visible[i][0]:b.visible[i][1]])
			b.weigh(row, i, top)
			sums[i] = b.e.Sum(row)
			logSums[b.index(i)] = top + Log(sums[i])
		}
		b.e.Product(b.byQuery(out), weights, b.byKey(a.V, a.KeyHeads), nil)
		for i := range b.count {
			mixed := out[b.index(i)*a.Width:][:a.Width]
			b.e.DivScalar(mixed, mixed, sums[i])
		}
	})
}

// AttendGrad computes the gradients of attention. The gradient of a key or a value starts at +0, and adds one dot
// product for each block of queries that reads it, in ascending order of the blocks.
func (e *Engine) AttendGrad(g AttentionGradients, a Attention) {
	clear(g.Keys[:a.Batch*a.Keys*a.QueryHeads*a.Width])
	clear(g.Values[:a.Batch*a.Keys*a.QueryHeads*a.Width])
	e.eachQueryBlock(a, func(b *queryBlock) {
		weights, slopes := b.scores(), b.pairs(1, g.Result, a.V)
		for i := range b.count {
			weight, slope := b.row(weights, i), b.row(slopes, i)
			b.weigh(weight, i, g.LogSums[b.index(i)])
			b.e.AddScalar(slope, slope, -g.Overlaps[b.index(i)])
			b.e.Mul(slope, weight, slope)
			b.e.MulScalar(slope, slope, a.Scale)
			b.hide(slope, i)
		}
		b.e.Product(b.byQuery(g.Queries), slopes, b.byKey(a.K, a.KeyHeads), nil)
		b.addToKeys(g.Keys, slopes, a.Q)
		b.addToKeys(g.Values, weights, g.Result)
	})
}

// addToKeys adds, to each of the span's rows of totals, the block's rows of byQuery weighted by that key's factors.
func (b *queryBlock) addToKeys(totals []float32, factors Matrices, byQuery []float32) {
	b.e.addProduct(b.byKey(totals, b.QueryHeads), factors.Transposed(), b.byQuery(byQuery))
}
