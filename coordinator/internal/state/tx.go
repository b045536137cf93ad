package state

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"iter"
	"time"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/ledger"
)

const (
	metaBucket     = "meta"
	jobsBucket     = "jobs"     // Job, by id
	orderBucket    = "order"    // job id, by number
	activeBucket   = "active"   // job id, by number, for jobs that have not ended
	ownedBucket    = "owned"    // job id, by account and number
	segmentsBucket = "segments" // Segment, by job id and position
	curvesBucket   = "curves"   // Curve, by job id and position
	datasetsBucket = "datasets" // Dataset, by account and name
	modelsBucket   = "models"   // Model, by account and hash
	peersBucket    = "peers"    // Peer, by id
	accountsBucket = "accounts" // Account, by name
	secretsBucket  = "secrets"  // Secret, by id
	answersBucket  = "answers"  // Answer, by request id
	answeredBucket = "answered" // keys only: the time of each answer, and its request id

	earningsBucket    = "earnings"    // Earning, by peer, day and job
	addressesBucket   = "addresses"   // Address, three times: by index, by text and by holder
	withdrawalsBucket = "withdrawals" // the address, by ledger account
	batchesBucket     = "batches"     // Batch, by number
	unsettledBucket   = "unsettled"   // keys only: the numbers of the batches that are neither confirmed nor void
	payoutsBucket     = "payouts"     // Payout, by ledger account and batch

	appliedKey  = "applied"
	clusterKey  = "cluster"
	treasuryKey = "treasury"
	backlogKey  = "registrations" // when the backlog of registrations will have drained
)

var buckets = []string{
	metaBucket, jobsBucket, orderBucket, activeBucket, ownedBucket, segmentsBucket, curvesBucket,
	datasetsBucket, modelsBucket, peersBucket, accountsBucket, secretsBucket, answersBucket, answeredBucket,
	earningsBucket, addressesBucket, withdrawalsBucket, batchesBucket, unsettledBucket, payoutsBucket,
}

// A Tx is one transaction on the state. It remembers its first error, which undoes the whole transaction, so its
// methods return no errors.
type Tx struct {
	Book *ledger.Book

	raw *bolt.Tx
	// These are the log index, the time and the calling account of the command that is being applied.
	index   uint64
	now     time.Time
	account string
	// written has the records that refer to blobs and that the transaction has changed.
	written []Record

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
	tx.noteWrite(bucket, key)
	tx.check(tx.bucket(bucket).Put([]byte(key), value))
}

func (tx *Tx) delete(bucket, key string) {
	tx.noteWrite(bucket, key)
	tx.check(tx.bucket(bucket).Delete([]byte(key)))
}

func (tx *Tx) put(bucket, key string, record proto.Message) {
	value, err := proto.MarshalOptions{Deterministic: true}.Marshal(record)
	tx.check(err)
	tx.putRaw(bucket, key, value)
}

// pointer constrains a type to be a pointer to the generated message M.
type pointer[M any] interface {
	*M
	proto.Message
}

// decode unmarshals a stored record. It returns nil if value is nil, which means that the record does not exist.
func decode[M any, P pointer[M]](tx *Tx, value []byte) P {
	if value == nil {
		return nil
	}
	record := P(new(M))
	tx.check(proto.Unmarshal(value, record))
	return record
}

// all returns, in key order, the records whose keys start with the prefix and have no slash after it.
func all[M any, P pointer[M]](tx *Tx, bucket, prefix string) (records []P) {
	c, start := tx.bucket(bucket).Cursor(), []byte(prefix)
	for key, value := c.Seek(start); key != nil && bytes.HasPrefix(key, start); key, value = c.Next() {
		if !bytes.ContainsRune(key[len(prefix):], '/') {
			records = append(records, decode[M, P](tx, value))
		}
	}
	return records
}

// backward yields, in descending order, the keys that have the prefix and sort before prefix+end, with their values. An
// empty end sets no upper bound.
func (tx *Tx) backward(bucket, prefix, end string) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		c := tx.bucket(bucket).Cursor()
		first := c.Prev
		if key, _ := c.Seek([]byte(prefix + cmp.Or(end, "\xff"))); key == nil {
			first = c.Last
		}
		for key, value := first(); key != nil && bytes.HasPrefix(key, []byte(prefix)) && yield(key, value); {
			key, value = c.Prev()
		}
	}
}

// Applied returns the log index of the last command that was applied. The state changes only when this index does.
func (tx *Tx) Applied() uint64 {
	if value := tx.getRaw(metaBucket, appliedKey); value != nil {
		return binary.BigEndian.Uint64(value)
	}
	return 0
}

// ClusterID returns the cluster's name, which its first leader gives it.
func (tx *Tx) ClusterID() string { return string(tx.getRaw(metaBucket, clusterKey)) }

// Job returns the job with this id, or nil if there is none.
func (tx *Tx) Job(id string) *replicapb.Job {
	return decode[replicapb.Job](tx, tx.getRaw(jobsBucket, id))
}

func (tx *Tx) putJob(job *replicapb.Job) { tx.put(jobsBucket, job.GetStatus().GetId(), job) }

func numberKey(n uint64) string { return fmt.Sprintf("%020d", n) }

// JobsBefore yields the jobs whose numbers are below the given number, the newest first.
func (tx *Tx) JobsBefore(number uint64) iter.Seq[*replicapb.Job] {
	return func(yield func(*replicapb.Job) bool) {
		for n := min(number, tx.bucket(orderBucket).Sequence()+1); n > 1; n-- {
			if !yield(tx.Job(string(tx.getRaw(orderBucket, numberKey(n-1))))) {
				return
			}
		}
	}
}

// JobsOf yields one account's jobs whose numbers are below `before`, the newest first. It leaves out removed jobs.
func (tx *Tx) JobsOf(account string, before uint64) iter.Seq[*replicapb.Job] {
	return func(yield func(*replicapb.Job) bool) {
		for id := range tx.JobIDsOf(account, before) {
			if !yield(tx.Job(id)) {
				return
			}
		}
	}
}

// JobIDsOf yields the ids of the jobs that JobsOf yields, without reading their records.
func (tx *Tx) JobIDsOf(account string, before uint64) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, id := range tx.backward(ownedBucket, account+"/", numberKey(before)) {
			if !yield(string(id)) {
				return
			}
		}
	}
}

func ownedKey(account string, number uint64) string { return account + "/" + numberKey(number) }

// Owner returns the account that submitted a job.
func Owner(job *replicapb.Job) string { return cmp.Or(job.GetStatus().GetOwner(), FirstAdmin) }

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

// LastSegment returns the last sealed segment of a job, from which training goes on, or nil if none is sealed yet.
func (tx *Tx) LastSegment(job *replicapb.Job) *replicapb.Segment {
	if job.GetSegments() == 0 {
		return nil
	}
	return tx.Segment(job, job.GetSegments()-1)
}
