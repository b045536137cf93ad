package ledger

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// Check replays every posting from the first, and compares the outcome with the stored balances. It returns the number
// of postings, and at most 100 of the problems that it finds. The book balances if there are no problems.
func (b *Book) Check() (postings uint64, problems []string) {
	const maxProblems = 100
	report := func(format string, args ...any) {
		if len(problems) < maxProblems {
			problems = append(problems, fmt.Sprintf(format, args...))
		}
	}
	replayed := map[Account]uint64{}
	c := b.postings.Cursor()
	for number, record := c.First(); number != nil; number, record = c.Next() {
		postings++
		var p Posting
		if err := json.Unmarshal(record, &p); err != nil {
			report("posting %d cannot be read: %v", postings, err)
			continue
		}
		if !bytes.Equal(b.keys.Get([]byte(p.Key)), number) {
			report("posting %d does not own its key, %q", binary.BigEndian.Uint64(number), p.Key)
		}
		if from, to, err := p.apply(replayed[p.From], replayed[p.To]); err != nil {
			report("%v", err)
		} else {
			replayed[p.From], replayed[p.To] = from, to
		}
	}
	if made := b.postings.Sequence(); made != postings {
		report("%d postings were made, and %d remain", made, postings)
	}
	for account := range b.Balances() {
		replayed[account] += 0 // An account that has a balance but no postings must be compared too.
	}
	for _, account := range slices.Sorted(maps.Keys(replayed)) {
		if stored := b.Balance(account); stored != replayed[account] {
			report("%s holds %d, and its postings add up to %d", account, stored, replayed[account])
		}
	}
	return postings, problems
}
