package stride

// AttentionBlock is the number of queries, and of keys, in one block of attention. The arithmetic version fixes it.
const AttentionBlock = 64

// MaxHeadWidth is the largest number of values that one attention head may have for a token.
const MaxHeadWidth = 256

// Heads describes the operands of multi-head attention. The queries are stored as [Batch, Queries, QueryHeads, Width],
// and the keys and the values as [Batch, Keys, KeyHeads, Width]. Neighbouring query heads share one key head.
type Heads struct {
	Batch, Queries, Keys int
	QueryHeads, KeyHeads int
	Width                int
	Scale                float32 // the factor on each dot product of a query and a key
	// Causal hides from each query the keys that come after it. The queries are the last tokens of the keys.
	Causal bool
}

// Visible returns the range of keys that a query attends to, given the range [first, end) that its input asks for. The
// range is never empty, whatever the input holds.
func (h Heads) Visible(query int, first, end float32) (from, to int) {
	limit := h.Keys
	if h.Causal {
		limit = query + 1 + h.Keys - h.Queries
	}
	from = within(first, 0, limit-1)
	return from, within(end, from+1, limit)
}

// within rounds x down and limits it to the range from least to most. A NaN gives least.
func within(x float32, least, most int) int {
	switch {
	case x >= float32(most):
		return most
	case x > float32(least):
		return int(x)
	}
	return least
}
