package state

import (
	"encoding/binary"
	"iter"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// Time during which the cluster served nobody counts toward no deadline. So the state records the time of its latest
// command, and every outage: the gap before a new leader's first command, the gap before a restore, and any gap in
// which ticks stayed away, as when a machine was suspended or its clock jumped.

// TickInterval is how often a leader commits a Tick. An outage is recorded as up to this much longer than it was.
const TickInterval = time.Minute

const (
	// longestGap is the longest time between two commands that does not count as an outage.
	longestGap = 3 * TickInterval

	// These keys are in the meta bucket.
	firstServedKey = "served/first" // when outages began to be recorded
	lastServedKey  = "served/last"  // the time of the latest command
	outagePrefix   = "outage/"      // followed by the outage's end; the value is its start
)

// An outage is a time during which the cluster served nobody.
type outage struct{ start, end time.Time }

func encodeTime(t time.Time) []byte { return binary.BigEndian.AppendUint64(nil, uint64(t.UnixNano())) }

func decodeTime(value []byte) time.Time { return time.Unix(0, int64(binary.BigEndian.Uint64(value))) }

// startServing begins the record of outages, unless the record exists. Version 1 of the cluster kept no such record.
func (tx *Tx) startServing() {
	if tx.getRaw(metaBucket, firstServedKey) == nil {
		tx.putRaw(metaBucket, firstServedKey, encodeTime(tx.now))
		tx.putRaw(metaBucket, lastServedKey, encodeTime(tx.now))
	}
}

// noteServing records the time of the command that is being applied, and any outage that the command ends.
func (tx *Tx) noteServing(c *replicapb.Command) {
	value := tx.getRaw(metaBucket, lastServedKey)
	if value == nil {
		return
	}
	last := decodeTime(value)
	tx.putRaw(metaBucket, lastServedKey, encodeTime(tx.now))
	gap := tx.now.Sub(last)
	resumes := c.GetFound() != nil || c.GetRestored() != nil
	if gap > longestGap || resumes && gap > 0 {
		tx.putRaw(metaBucket, outagePrefix+string(encodeTime(tx.now)), encodeTime(last))
		tx.shiftUnbonding(last) // no cheat could be convicted during the outage
	}
	// Time has gone backward: a fast clock has been set right, or the new leader's clock is right. The fast clock's
	// earlier jump ahead was mistaken for an outage.
	if gap < -longestGap {
		tx.forgetFutureOutages()
		tx.shiftUnbonding(last)
	}
}

// forgetFutureOutages cuts the record of outages off at the present. Otherwise deadlines would stand still until those
// outages had ended.
func (tx *Tx) forgetFutureOutages() {
	var keys []string
	start := tx.now
	for key, value := range tx.backward(metaBucket, outagePrefix, "") {
		if !decodeTime(key[len(outagePrefix):]).After(tx.now) {
			break
		}
		keys, start = append(keys, string(key)), earlierOf(start, decodeTime(value))
	}
	for _, key := range keys {
		tx.delete(metaBucket, key)
	}
	if start.Before(tx.now) {
		tx.putRaw(metaBucket, outagePrefix+string(encodeTime(tx.now)), encodeTime(start))
	}
	if decodeTime(tx.getRaw(metaBucket, firstServedKey)).After(tx.now) {
		tx.putRaw(metaBucket, firstServedKey, encodeTime(tx.now))
	}
}

// shiftUnbonding moves the end of every unbonding, so that each has as much time left as it had at the last command.
func (tx *Tx) shiftUnbonding(last time.Time) {
	for account := range tx.Book.BalancesUnder(unbondingPrefix) {
		peer := strings.TrimPrefix(string(account), unbondingPrefix)
		tx.updatePeer(peer, assayv1.Role_ROLE_UNSPECIFIED, func(p *replicapb.Peer) {
			end := p.GetUnbondTime().AsTime()
			if end.After(last) {
				p.UnbondTime = timestamppb.New(tx.now.Add(end.Sub(last)))
			}
		})
	}
}

// outages yields the outages up to now, the latest first. The time before the record began counts as the oldest outage.
// It yields nothing while the cluster's version is 1.
func (tx *Tx) outages(now time.Time) iter.Seq[outage] {
	return func(yield func(outage) bool) {
		first := tx.getRaw(metaBucket, firstServedKey)
		if first == nil {
			return
		}
		last := decodeTime(tx.getRaw(metaBucket, lastServedKey))
		if now.Sub(last) > longestGap && !yield(outage{last, now}) {
			return
		}
		for key, value := range tx.backward(metaBucket, outagePrefix, "") {
			if !yield(outage{decodeTime(value), decodeTime(key[len(outagePrefix):])}) {
				return
			}
		}
		yield(outage{time.Unix(0, 0), decodeTime(first)})
	}
}

// Served returns for how long the cluster has been serving between two times. Deadlines count only this time. They
// stand still while the cluster's version is 1, because that version records no outages.
func (tx *Tx) Served(since, now time.Time) time.Duration {
	var served time.Duration
	for o := range tx.outages(now) {
		if !o.end.After(since) {
			return served + max(now.Sub(since), 0)
		}
		served += max(now.Sub(o.end), 0)
		now = earlierOf(now, o.start)
	}
	return served
}

// servedBefore returns the moment that lies this much serving time before now. Outages do not count.
func (tx *Tx) servedBefore(now time.Time, length time.Duration) time.Time {
	for o := range tx.outages(now) {
		served := max(now.Sub(o.end), 0)
		if served >= length {
			break
		}
		length -= served
		now = earlierOf(now, o.start)
	}
	return now.Add(-length)
}

func earlierOf(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
