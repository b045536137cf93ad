package main

// A bundle is a machine whose every vector stands for several vectors of another machine, which lie one after another
// in memory. It emits each operation for all of them before the next operation. A long chain of dependent operations
// then leaves the processor something else to do while it waits for each result.
type bundle struct {
	machine
	size, lanes int
	parts       [][]vector
}

// each returns a new bundled vector, whose parts f makes.
func (b *bundle) each(f func(part int) vector) vector {
	parts := make([]vector, b.size)
	for i := range parts {
		parts[i] = f(i)
	}
	b.parts = append(b.parts, parts)
	return vector(len(b.parts))
}

func (b *bundle) part(v vector, i int) vector { return b.parts[v-1][i] }

// shared is like broadcast, but all the parts share one register. Nothing may overwrite it.
func (b *bundle) shared(m mem) vector {
	v := b.machine.broadcast(m)
	return b.each(func(int) vector { return v })
}

func (b *bundle) zero() vector {
	v := b.machine.zero()
	return b.each(func(int) vector { return v })
}

func (b *bundle) broadcast(m mem) vector {
	return b.each(func(int) vector { return b.machine.broadcast(m) })
}

func (b *bundle) load(m mem) vector {
	return b.each(func(i int) vector { return b.machine.load(m.plus(i * b.lanes)) })
}

func (b *bundle) store(v vector, m mem) {
	for i := range b.size {
		b.machine.store(b.part(v, i), m.plus(i*b.lanes))
	}
}

func (b *bundle) apply(o op, operands ...vector) vector {
	return b.each(func(i int) vector {
		var parts []vector
		for _, v := range operands {
			parts = append(parts, b.part(v, i))
		}
		return b.machine.apply(o, parts...)
	})
}

func (b *bundle) update(o op, v, by vector) {
	for i := range b.size {
		b.machine.update(o, b.part(v, i), b.part(by, i))
	}
}

func (b *bundle) shift(v vector, left int) vector {
	return b.each(func(i int) vector { return b.machine.shift(b.part(v, i), left) })
}

func (b *bundle) fma(sum, x, y vector) {
	for i := range b.size {
		b.machine.fma(b.part(sum, i), b.part(x, i), b.part(y, i))
	}
}

func (b *bundle) mulAdd(x, y, term vector) vector {
	return b.each(func(i int) vector { return b.machine.mulAdd(b.part(x, i), b.part(y, i), b.part(term, i)) })
}

func (b *bundle) keepWhere(v, x vector, p predicate, y vector) vector {
	return b.each(func(i int) vector { return b.machine.keepWhere(b.part(v, i), b.part(x, i), p, b.part(y, i)) })
}
