package client

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/assay/assay/internal/engine/blob"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A crawlingLeader lacks every blob, and fails an upload after two hours. It counts the questions about missing blobs.
type crawlingLeader struct{ questions atomic.Int32 }

var errTooSlow = errors.New("the upload has taken two hours")

func (l *crawlingLeader) Invoke(_ context.Context, _ string, request, reply any, _ ...grpc.CallOption) error {
	l.questions.Add(1)
	reply.(*assayv1.FindMissingBlobsResponse).Hashes = request.(*assayv1.FindMissingBlobsRequest).GetHashes()
	return nil
}

func (*crawlingLeader) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption,
) (grpc.ClientStream, error) {
	<-time.After(2*time.Hour + time.Second)
	return nil, errTooSlow
}

func TestALongUploadKeepsItsFirstBlobsAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader := new(crawlingLeader)
		err := PutBlobs(t.Context(), leader, []blob.Hash{{1}}, func(blob.Hash) ([]byte, error) { return nil, nil })
		if got := leader.questions.Load(); !errors.Is(err, errTooSlow) || got != 9 {
			t.Errorf("got %v after %d questions, want one at the start and one in each quarter of an hour", err, got)
		}
	})
}
