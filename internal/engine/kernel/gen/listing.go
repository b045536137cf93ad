package main

import (
	"fmt"
	"log"
	"slices"
	"strings"
)

// A listing accumulates arm64 assembly. It holds back a routine's instructions until their registers are allocated.
type listing struct {
	text         strings.Builder
	instructions []instruction
	labels       map[string]int
	loops        [][2]int
	registers    int
}

type instruction struct {
	operands []any
	print    func(operands []any) string // receives real register numbers in place of words and vectors
}

type opcode struct {
	name string
	bits int
}

func (l *listing) next() int {
	l.registers++
	return l.registers
}

func (l *listing) emit(format string, operands ...any) {
	l.instructions = append(l.instructions, instruction{operands, func(operands []any) string {
		return "\t" + fmt.Sprintf(format, operands...)
	}})
}

// encode emits an instruction as a raw WORD, given its destination register and then its sources.
func (l *listing) encode(o opcode, registers ...vector) {
	in := instruction{print: func(operands []any) string {
		bits, names := o.bits, make([]string, len(operands))
		for i, r := range operands {
			bits, names[i] = bits|r.(int)<<[]int{0, 5, 16}[i], fmt.Sprint("v", r)
		}
		return fmt.Sprintf("\tWORD $%#08x // %s: %s", bits, o.name, strings.Join(names, ", "))
	}}
	for _, r := range registers {
		in.operands = append(in.operands, r)
	}
	l.instructions = append(l.instructions, in)
}

func (l *listing) label(name string) {
	if l.labels == nil {
		l.labels = map[string]int{}
	}
	l.labels[name] = len(l.instructions)
	l.instructions = append(l.instructions, instruction{print: func([]any) string { return "\n" + name + ":" }})
}

func (l *listing) jump(label, format string, operands ...any) {
	if start, back := l.labels[label]; back {
		l.loops = append(l.loops, [2]int{start, len(l.instructions)})
	}
	l.emit(format, append(operands, label)...)
}

// lives returns the index of the last instruction that needs each operand. An operand that is set before a loop and
// used inside it is needed until the end of the loop.
func (l *listing) lives() map[any]int {
	first, last := map[any]int{}, map[any]int{}
	for i, in := range l.instructions {
		for _, o := range in.operands {
			if _, seen := first[o]; !seen {
				first[o] = i
			}
			last[o] = i
		}
	}
	for _, loop := range l.loops {
		for o := range last {
			if first[o] < loop[0] && last[o] > loop[0] {
				last[o] = max(last[o], loop[1])
			}
		}
	}
	return last
}

// flush allocates the lowest free real register to each virtual register, and appends the routine to the listing.
func (l *listing) flush() {
	var (
		words   [16]any // the higher registers partly belong to the linker, the system and the runtime
		vectors [32]any
	)
	last := l.lives()
	for i, in := range l.instructions {
		operands := slices.Clone(in.operands)
		for k, o := range operands {
			var holders []any
			switch o.(type) {
			case word:
				holders = words[:]
			case vector:
				holders = vectors[:]
			default:
				continue
			}
			r := slices.Index(holders, o)
			if r < 0 {
				r = slices.IndexFunc(holders, func(held any) bool { return held == nil || last[held] < i })
			}
			if r < 0 {
				log.Fatal("a routine needs more registers than there are")
			}
			holders[r], operands[k] = o, r
		}
		l.text.WriteString(in.print(operands) + "\n")
	}
	l.instructions, l.labels, l.loops = nil, nil, nil
}
