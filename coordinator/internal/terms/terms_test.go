package terms

import (
	"testing"

	"google.golang.org/protobuf/proto"

	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestAdopt(t *testing.T) {
	price := func(p uint64) *assayv1.Terms { return &assayv1.Terms{Price: &p} }
	none := new(assayv1.Terms)
	for name, c := range map[string]struct {
		stored, adopted *assayv1.Terms
		flags           []*assayv1.Terms
		want            *assayv1.Terms
	}{
		"one flag sets a new term":     {nil, nil, []*assayv1.Terms{none, nil, price(2)}, price(2)},
		"the first of two flags wins":  {nil, nil, []*assayv1.Terms{none, price(3), price(2)}, price(3)},
		"one flag changes nothing":     {price(1), price(1), []*assayv1.Terms{price(2), price(1)}, none},
		"one that is down is awaited":  {price(1), price(1), []*assayv1.Terms{price(2), nil}, none},
		"all flags change a term":      {price(1), price(1), []*assayv1.Terms{price(2), price(2)}, price(2)},
		"old flags yield to an admin":  {price(7), price(1), []*assayv1.Terms{price(1), price(1)}, none},
		"missing flags change nothing": {price(1), price(1), []*assayv1.Terms{none, none}, none},
	} {
		if got := Adopt(c.stored, c.adopted, c.flags); !proto.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestEveryTermHasAValidDefault(t *testing.T) {
	defaults := Defaults("")
	fields := defaults.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if !defaults.ProtoReflect().Has(fields.Get(i)) {
			t.Errorf("%s has no default", fields.Get(i).Name())
		}
	}
	if err := Check(defaults, false, false); err != nil {
		t.Error(err)
	}
}
