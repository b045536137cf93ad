package ingest

import (
	"fmt"
	"strings"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/engine/dataset"
)

// A parties records to which party each of a source's training rows belongs, under the option slots_by. The parties are
// numbered in the order in which they first appear.
type parties struct {
	names   []string
	numbers map[string]uint16
	ofRow   []uint16
}

// newParties starts a record with the parties that are known before any row is read.
func newParties(known []string) *parties {
	p := &parties{names: known, numbers: map[string]uint16{}}
	for i, name := range known {
		p.numbers[name] = uint16(i)
	}
	return p
}

// add notes the party of the next row.
func (p *parties) add(name string) error {
	number, known := p.numbers[name]
	if !known {
		name, number = strings.Clone(name), uint16(len(p.names))
		p.names, p.numbers[name] = append(p.names, name), number
	}
	if len(p.names) > dataset.MaxParties {
		return fmt.Errorf("slots_by gives more than %d parties, which is the limit on a job's slots",
			dataset.MaxParties)
	}
	p.ofRow = append(p.ofRow, number)
	return nil
}

// groupByParty returns a stream of the first rows after shuffling, party by party, and how many of them each party has.
// The later rows have been held out.
func (r *reading) groupByParty(p *parties, rows int, shuffled func(first, end int) rowStream,
) (_ rowStream, shares []int, _ error) {
	if len(p.names) < 2 {
		return rowStream{}, nil, fmt.Errorf("slots_by finds only the one party %.80q; "+
			"give a folder with a file for each party, or name the column that tells them apart", p.names[0])
	}
	order, positions := shuffledOrder(len(p.ofRow)), make([][]int32, len(p.names))
	for position := range rows {
		party := p.ofRow[order.At(position)]
		positions[party] = append(positions[party], int32(position))
	}
	var counts []string
	for party, own := range positions {
		if len(own) == 0 {
			return rowStream{}, nil, fmt.Errorf("the party %.80q is left without a training row; "+
				"give it more rows, or hold out fewer for test and validation", p.names[party])
		}
		shares, counts = append(shares, len(own)), append(counts, fmt.Sprintf("%d of %.80q", len(own), p.names[party]))
	}
	r.note("the %d slots read these training rows, in order: %s", len(shares), table.List(counts))
	return rowStream{rows, func(emit func([]byte) error) error {
		for _, own := range positions {
			for _, position := range own {
				if err := shuffled(int(position), int(position)+1).each(emit); err != nil {
					return err
				}
			}
		}
		return nil
	}}, shares, nil
}
