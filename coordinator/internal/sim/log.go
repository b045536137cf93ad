package sim

import (
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/jobrun"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/engine/blob"
)

var (
	errOutage  = errors.New("the blobs cannot be stored")
	errUnknown = errors.New("the log has not answered")
)

// storeBlobs stands in for making a segment's blobs durable.
func (j *runningJob) storeBlobs(e *jobrun.Store) {
	l := j.leader
	var checkpoint *tensor
	if e.Checkpoint != nil {
		checkpoint = l.use(e.Checkpoint).retain()
	}
	l.later(l.latency(), func() {
		var err error
		if l.now.Before(l.weather.outageEnds) || l.fault("a blob cannot be stored", 5) {
			err = errOutage
		} else if l.pieces[blob.Sum(e.Piece)] = e.Piece; checkpoint != nil {
			l.checkpoints[checkpoint.hash] = checkpoint.state
		}
		checkpoint.release()
		j.step(jobrun.Done{Of: e, Err: err})
	})
}

// propose stands in for the Raft log, which commits a command, refuses it, or commits it and loses the answer. A
// command may also be committed after its answer was lost, or after its leader has gone, but before the next term.
func (l *leader) propose(c *replicapb.Command, answer func(error)) {
	c = proto.CloneOf(c)
	commit := func() error {
		if l.terms != l.term {
			return errUnknown
		}
		err := l.apply(c)
		l.committed(c, err)
		clear(l.standings)
		return err
	}
	l.after(l.latency(), func() {
		err := errUnknown
		switch {
		case l.fault("the log refuses a command", 5):
		case l.fault("the answer to a commit is lost", 5):
			_ = commit() // nobody hears of it
		case l.fault("a command is committed after its answer was lost", 5):
			l.after(l.between(0, 3*time.Second), func() { _ = commit() })
		default:
			err = commit()
		}
		l.later(l.latency(), func() { answer(err) })
	})
}

func (j *runningJob) commit(e *jobrun.Commit) {
	l := j.leader
	if seal := e.Command.GetSeal(); seal != nil && !j.proposed[e] {
		j.proposed[e] = true
		j.checkSeal(seal)
	}
	l.propose(e.Command, func(err error) {
		var record jobrun.Record
		l.view(func(tx *state.Tx) { record = jobrun.ReadRecord(tx, tx.Job(j.id)) })
		j.follow(record)
		j.step(jobrun.Done{Of: e, Err: err})
	})
}

// convict does what package leader does for a conviction.
func (j *runningJob) convict(e *jobrun.Convict) {
	l, c := j.leader, proto.CloneOf(e.Command)
	weights, cheat := l.use(e.Weights.Tensor).retain(), l.byID[c.GetPeer()]
	require(cheat.lied, HonestAreSafe, "%s is convicted in %s", cheat.name, j.id)
	done := func(err error) {
		weights.release()
		l.catchUp()
		j.step(jobrun.Done{Of: e, Err: err})
	}
	l.later(l.latency(), func() {
		if e.Signed.Before(l.pardoned[cheat.id]) {
			done(nil)
			return
		}
		l.convicts[cheat.id] = true
		if cheat.session != nil {
			cheat.session.end()
		}
		var banned bool
		l.view(func(tx *state.Tx) { banned = tx.Banned(cheat.id) })
		switch {
		case banned:
			done(nil)
		case l.now.Before(l.weather.outageEnds):
			done(errOutage)
		default:
			for _, other := range l.running {
				if other.machine.Touched(cheat.id) {
					c.TouchedJobs = append(c.TouchedJobs, other.id)
				}
			}
			l.propose(&replicapb.Command{Kind: &replicapb.Command_Convict{Convict: c}}, done)
		}
	})
}

// pardon lifts a peer's ban, as an admin would.
func (w *world) pardon(p *peer) {
	pardon := &replicapb.Command{Kind: &replicapb.Command_Pardon{Pardon: &replicapb.Pardon{Peer: p.id}}}
	if l := w.leader; l != nil && w.apply(pardon) == nil {
		w.note("%s is pardoned", p.name)
		l.pardoned[p.id] = w.now
		delete(l.convicts, p.id)
		w.connect(p)
	}
}

// committed notes a command of the leader's that the log has committed, and has the world react to it.
func (w *world) committed(c *replicapb.Command, rejection error) {
	kind := c.ProtoReflect().WhichOneof(c.ProtoReflect().Descriptor().Oneofs().ByName("kind")).Name()
	if rejection != nil {
		require(errors.Is(rejection, state.ErrStale), WithinQuote, "the state rejects a %s: %v", kind, rejection)
		w.note("a %s is stale", kind)
		w.report.Outcomes["a stale command"]++
		return
	}
	w.report.Outcomes["a "+string(kind)+" is committed"]++
	switch k := c.GetKind().(type) {
	case *replicapb.Command_Seal:
		s := k.Seal.GetSegment()
		w.note("%s seals rounds %d to %d, with the transcript %.4x",
			k.Seal.GetJobId(), s.GetFirstRound(), s.GetEndRound(), s.GetTranscriptHead())
		if k.Seal.GetOutcome() != nil {
			w.jobEnded(w.job(k.Seal.GetJobId()), k.Seal.GetOutcome())
		}
	case *replicapb.Command_Convict:
		p := w.byID[k.Convict.GetPeer()]
		w.note("%s is convicted in round %d of %s", p.name,
			k.Convict.GetEvidence().GetTask().GetRound(), k.Convict.GetEvidence().GetTask().GetJobId())
		if react := p.convicted; react != nil {
			p.convicted = nil
			w.after(0, react)
		}
	case *replicapb.Command_Dismiss:
		w.note("%s is dismissed from %s", w.byID[k.Dismiss.GetPeer()].name, k.Dismiss.GetJobId())
	case *replicapb.Command_Rerun:
		w.note("%s is rerun", k.Rerun.GetJobId())
	case *replicapb.Command_Pause:
		w.jobPaused(w.job(k.Pause.GetJobId()))
	}
}
