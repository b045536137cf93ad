package localcmd

import (
	"os"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestTheDemosJobIsTheExample(t *testing.T) {
	text, err := os.ReadFile("../../../examples/digits.yaml")
	jobtest.Check(t, err)
	example := jobtest.Load(t, string(text))
	if spec, _, err := jobspec.Resolve(demoJob(), example.Data, nil); err != nil || !proto.Equal(spec, example.Spec) {
		t.Errorf("got  %v (%v)\nwant %v", spec, err, example.Spec)
	}
}
