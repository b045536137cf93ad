package badfield

import (
	"errors"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestTheFieldSurvivesColonsInItsNameAndDescription(t *testing.T) {
	err := Errorf("dataset.a: b", "is %q", "c: d")
	if got := Of(err); got.GetField() != "dataset.a: b" || got.GetDescription() != `is "c: d"` {
		t.Errorf("got %v", got)
	}
	if s := status.Convert(err); s.Code() != codes.InvalidArgument || s.Message() != `dataset.a: b: is "c: d"` {
		t.Errorf("got %v", s)
	}
}

func TestOtherErrorsNameNoField(t *testing.T) {
	for _, err := range []error{nil, errors.New("slots: is 0"), status.Error(codes.InvalidArgument, "slots: is 0")} {
		if got := Of(err); got != nil {
			t.Errorf("%v names %v", err, got)
		}
	}
}
