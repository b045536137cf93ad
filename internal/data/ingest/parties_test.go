package ingest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/dataset"
)

// partyRows returns rows of a table in which x is the party's number. prefix starts each row.
func partyRows(party, rows int, prefix string) (text string) {
	for i := range rows {
		text += fmt.Sprintf("%s%d,%d.5\n", prefix, party, i)
	}
	return text
}

func TestEachSlotReadsOnePartysRowsAlone(t *testing.T) {
	byFile := read(t, folderOfTexts(t, texts{
		"east.csv": "x,y\n" + partyRows(0, 40, ""), "north.csv": "x,y\n" + partyRows(1, 7, ""),
		"west.csv": "x,y\n" + partyRows(2, 23, ""),
	}), `slots_by: "file" validation: 5`)
	oneFile := file(t, "t.csv", "Site,x,y\n"+partyRows(0, 40, "e,")+partyRows(1, 7, "n,")+partyRows(2, 23, "w,"))
	byColumn := read(t, oneFile, `slots_by: "site" validation: 5`)
	equal(t, byFile.Hash().String(), byColumn.Hash())
	equal(t, "[{x []}] 3 58 5 7", byFile.Columns, len(byFile.Parties), byFile.Train.Rows, byFile.Validation.Rows,
		byFile.Test.Rows)
	equal(t, fmt.Sprint(read(t, oneFile, `ignore: "site" validation: 5`).sorted()), byColumn.sorted())

	rows := byFile.rows(dataset.Train)
	order := dataset.Order{Seed: 1, Rows: len(rows), Slots: 3, BatchSize: 40, Shares: byFile.Parties}
	for slot, share := range byFile.Parties {
		seen := map[int]bool{}
		for _, row := range order.Batch(0, slot) {
			seen[row] = true
			if rows[row][0] != float32(slot) {
				t.Errorf("slot %d reads the row %v", slot, rows[row])
			}
		}
		if len(seen) != share {
			t.Errorf("slot %d reads %d of its %d rows", slot, len(seen), share)
		}
	}
}

func TestPartiesThatAreRefused(t *testing.T) {
	two := "site,x,y\n" + partyRows(0, 20, "a,") + partyRows(1, 20, "b,")
	var many strings.Builder
	for party := range dataset.MaxParties + 1 {
		many.WriteString(partyRows(party, 1, fmt.Sprint("s", party, ",")))
	}
	refused(t, file(t, "t.csv", two), `slots_by: "place"`, `slots_by names "place"`)
	refused(t, file(t, "t.csv", two), `slots_by: "y" label: "y"`, "not the label")
	refused(t, file(t, "t.csv", two), `slots_by: "file"`, "only the one party")
	refused(t, file(t, "t.csv", two), `slots_by: "site" test: 39`, "without a training row")
	refused(t, file(t, "t.csv", two+",1,2.5\n"), `slots_by: "site"`, "line 42 has no value")
	refused(t, file(t, "t.csv", "site,x,y\n"+many.String()), `slots_by: "site"`, "more than 1024 parties")
}
