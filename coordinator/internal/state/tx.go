package state

import (
	"encoding/binary"
	"fmt"
	"iter"
	"time"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/ledger"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	metaBucket     = "meta"
	jobsBucket     = "jobs"     // Job, by id
	orderBucket    = "order"    // job id, by number
	activeBucket   = "active"   // the same, for jobs that have not ended
	segmentsBucket = "segments" // Segment, by job id and position
	datasetsBucket = "datasets" // Dataset, by name
	modelsBucket   = "models"   // Model, by hash
	peersBucket    = "peers"    // Peer, by id
	answersBucket  = "answers"  // Answer, by request id

	appliedKey = "applied"
	clusterKey = "cluster"
)

var buckets = []string{metaBucket, jobsBucket, orderBucket, activeBucket, segmentsBucket, datasetsBucket, modelsBucket, peersBucket, answersBucket}

// A Tx is one transaction. Its first error is remembered and undoes all of it, so
// its methods return none.
type Tx struct {
	Book *ledger.Book

	raw *bolt.Tx
	now time.Time // the command's
	err error
}

func (tx *Tx) check(err error) {
	if tx.err == nil {
		tx.err = err
	}
}

func (tx *Tx) bucket(name string) *bolt.Bucket { return tx.raw.Bucket([]byte(name)) }

func (tx *Tx) getRaw(bucket, key string) []byte { return tx.bucket(bucket).Get([]byte(key)) }

func (tx *Tx) putRaw(bucket, key string, value []byte) {
	tx.check(tx.bucket(bucket).Put([]byte(key), value))
}

func (tx *Tx) delete(bucket, key string) { tx.check(tx.bucket(bucket).Delete([]byte(key))) }

func (tx *Tx) put(bucket, key string, record proto.Message) {
	value, err := proto.MarshalOptions{Deterministic: true}.Marshal(record)
	tx.check(err)
	tx.putRaw(bucket, key, value)
}

// pointer is the type of a generated message.
type pointer[M any] interface {
	*M
	proto.Message
}

// decode returns nil for a record that is not there.
func decode[M any, P pointer[M]](tx *Tx, value []byte) P {
	if value == nil {
		return nil
	}
	record := P(new(M))
	tx.check(proto.Unmarshal(value, record))
	return record
}

// all returns a bucket's records in the order of their keys.
func all[M any, P pointer[M]](tx *Tx, bucket string) (records []P) {
	tx.check(tx.bucket(bucket).ForEach(func(_, value []byte) error {
		records = append(records, decode[M, P](tx, value))
		return nil
	}))
	return records
}

func (tx *Tx) applied() uint64 {
	if value := tx.getRaw(metaBucket, appliedKey); value != nil {
		return binary.BigEndian.Uint64(value)
	}
	return 0
}

// ClusterID returns the cluster's name, which its first leader gives it.
func (tx *Tx) ClusterID() string { return string(tx.getRaw(metaBucket, clusterKey)) }

// Job returns a job, or nil.
func (tx *Tx) Job(id string) *replicapb.Job {
	return decode[replicapb.Job](tx, tx.getRaw(jobsBucket, id))
}

func (tx *Tx) putJob(job *replicapb.Job) { tx.put(jobsBucket, job.GetStatus().GetId(), job) }

func numberKey(n uint64) string { return fmt.Sprintf("%020d", n) }

// JobsBefore yields the jobs whose numbers are below this one, the newest first.
func (tx *Tx) JobsBefore(number uint64) iter.Seq[*replicapb.Job] {
	return func(yield func(*replicapb.Job) bool) {
		for n := min(number, tx.bucket(orderBucket).Sequence()+1); n > 1; n-- {
			if !yield(tx.Job(string(tx.getRaw(orderBucket, numberKey(n-1))))) {
				return
			}
		}
	}
}

// ActiveJobs returns the jobs that have not ended, the oldest first.
func (tx *Tx) ActiveJobs() (jobs []*replicapb.Job) {
	tx.check(tx.bucket(activeBucket).ForEach(func(_, id []byte) error {
		jobs = append(jobs, tx.Job(string(id)))
		return nil
	}))
	return jobs
}

func segmentKey(job *replicapb.Job, position uint32) string {
	return fmt.Sprintf("%s/%010d", job.GetStatus().GetId(), position)
}

// Segment returns a job's segment by its position, counted from 0.
func (tx *Tx) Segment(job *replicapb.Job, position uint32) *replicapb.Segment {
	return decode[replicapb.Segment](tx, tx.getRaw(segmentsBucket, segmentKey(job, position)))
}

// LastSegment returns the segment from which a job goes on, or nil at its start.
func (tx *Tx) LastSegment(job *replicapb.Job) *replicapb.Segment {
	if job.GetSegments() == 0 {
		return nil
	}
	return tx.Segment(job, job.GetSegments()-1)
}

// Dataset returns the dataset of this name, or nil.
func (tx *Tx) Dataset(name string) *assayv1.Dataset {
	return decode[assayv1.Dataset](tx, tx.getRaw(datasetsBucket, name))
}

// Datasets returns the named datasets.
func (tx *Tx) Datasets() []*assayv1.Dataset { return all[assayv1.Dataset](tx, datasetsBucket) }

// Models returns those that have been added.
func (tx *Tx) Models() []*assayv1.Model { return all[assayv1.Model](tx, modelsBucket) }

// Peer returns what is known of a worker or verifier, or nil.
func (tx *Tx) Peer(id string) *replicapb.Peer {
	return decode[replicapb.Peer](tx, tx.getRaw(peersBucket, id))
}

// Peers returns every peer that has sealed work or a conviction.
func (tx *Tx) Peers() []*replicapb.Peer { return all[replicapb.Peer](tx, peersBucket) }

// Banned reports whether a peer stands convicted.
func (tx *Tx) Banned(id string) bool { return tx.Peer(id).GetBanned() }

func (tx *Tx) updatePeer(id string, role assayv1.Role, change func(p *replicapb.Peer)) {
	p := tx.Peer(id)
	if p == nil {
		p = &replicapb.Peer{Id: id}
	}
	p.Role = role
	change(p)
	tx.put(peersBucket, id, p)
}
