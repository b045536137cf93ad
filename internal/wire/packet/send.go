package packet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc"
	grpcpeer "google.golang.org/grpc/peer"

	assayv1 "github.com/assay/assay/proto/assay/v1"
)

const (
	// burstPackets is how many packets are sent at once. Only the last of them asks for an answer.
	burstPackets = 32
	// windowBursts is how many bursts may be unanswered.
	windowBursts = 4
	// answerPatience is how long the sender waits for an answer, before it takes the bursts in flight to be gone.
	answerPatience = 20 * time.Millisecond
	// maxSilences is how many such waits in a row make the sender give up.
	maxSilences = 25
	// maxStalls is how many passes over the missing packets may bring no progress, before the sender gives up.
	maxStalls = 10
)

// ErrUndelivered means that a relay has accepted a gradient as packets, and that those packets do not reach it.
var ErrUndelivered = errors.New("the packets do not reach the relay")

// Send gives a gradient to a relay as packets, and returns once the relay has confirmed all of them. It calls progress
// whenever the relay answers. After an error the gradient may be sent with PutGradient, and still counts once.
//
// The packets go only to the address and port at which the relay's gRPC service has answered.
func Send(ctx context.Context, relay assayv1.RelayServiceClient, pass *assayv1.Pass, gradient []byte, progress func(),
	options ...grpc.CallOption,
) error {
	var answerer grpcpeer.Peer
	lane, err := relay.BeginPackets(ctx, &assayv1.BeginPacketsRequest{Pass: pass},
		append(slices.Clip(options), grpc.Peer(&answerer))...)
	if err != nil {
		return err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "udp4", answerer.Addr.String())
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUndelivered, err)
	}
	defer func() { _ = conn.Close() }() // A UDP socket holds nothing back.
	s := &sender{conn: conn.(*net.UDPConn), lane: lane, gradient: gradient, progress: progress}
	s.segments = setSegmentSize(s.conn, Bytes)

	missing := make([]uint32, Count(len(gradient)/4))
	for i := range missing {
		missing[i] = uint32(i)
	}
	for left, stalls := uint32(len(missing)), 0; stalls < maxStalls; {
		if err := s.sendAll(ctx, missing); err != nil {
			return fmt.Errorf("%w: %w", ErrUndelivered, err)
		}
		reply, err := relay.FinishPackets(ctx, &assayv1.FinishPacketsRequest{Pass: pass}, options...)
		if err != nil || reply.GetMissingCount() == 0 {
			return err
		}
		if reply.GetMissingCount() >= left {
			stalls++
		}
		missing, left = reply.GetMissing(), min(left, reply.GetMissingCount())
	}
	return ErrUndelivered
}

// A sender sends the packets of one gradient. Answers only pace it, and FinishPackets says what has arrived.
type sender struct {
	conn     *net.UDPConn
	segments bool // whether the kernel cuts one write into packets
	lane     *assayv1.BeginPacketsResponse
	gradient []byte
	progress func()

	inFlight []uint32 // the last cell of each unanswered burst, oldest first
	silences int
	buffer   []byte
}

// sendAll sends the packets that have these numbers, and waits until none of them is in flight.
func (s *sender) sendAll(ctx context.Context, numbers []uint32) error {
	for burst := range slices.Chunk(numbers, burstPackets) {
		if err := errors.Join(ctx.Err(), s.awaitAnswers(windowBursts-1)); err != nil {
			return err
		}
		if err := s.sendBurst(burst); err != nil {
			return err
		}
	}
	return s.awaitAnswers(0)
}

// sendBurst sends the packets that have these numbers, of which the last asks for an answer.
func (s *sender) sendBurst(numbers []uint32) error {
	h := Header{Kind: Add, Slot: uint8(s.lane.GetSlot()), Token: s.lane.GetToken()}
	s.buffer = s.buffer[:0]
	for i, number := range numbers {
		offset := 4 * Words * int(number)
		if offset >= len(s.gradient) {
			return fmt.Errorf("the relay asks for packet %d, which the gradient does not have", number)
		}
		if i == len(numbers)-1 {
			h.Kind = AddAndAnswer
		}
		h.Cell = s.lane.GetFirstCell() + number
		s.buffer = Append(s.buffer, h, s.gradient[offset:])
	}
	s.inFlight = append(s.inFlight, h.Cell)
	if s.segments {
		if _, err := s.conn.Write(s.buffer); err == nil {
			return nil
		}
		s.segments = false // Some interfaces cannot do it.
		setSegmentSize(s.conn, 0)
	}
	for one := range slices.Chunk(s.buffer, Bytes) {
		if _, err := s.conn.Write(one); err != nil {
			return err
		}
	}
	return nil
}

// awaitAnswers waits until at most so many bursts are in flight. An answer also stands for all earlier bursts.
func (s *sender) awaitAnswers(most int) error {
	if len(s.inFlight) <= most {
		return nil
	}
	if err := s.conn.SetReadDeadline(time.Now().Add(answerPatience)); err != nil {
		return err
	}
	var data [Bytes]byte
	for len(s.inFlight) > most {
		n, err := s.conn.Read(data[:])
		if errors.Is(err, os.ErrDeadlineExceeded) && s.silences < maxSilences {
			s.inFlight = nil
			s.silences++
			return nil
		} else if err != nil {
			return err
		}
		h := Parse(data[:n])
		if i := slices.Index(s.inFlight, h.Cell); i >= 0 && h.Kind == Answer && h.Token == s.lane.GetToken() {
			s.inFlight, s.silences = s.inFlight[i+1:], 0
			s.progress()
		}
	}
	return nil
}
