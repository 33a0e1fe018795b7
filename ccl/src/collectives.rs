//! The typed collectives. Each is declared once, and becomes a method and a [`Call`] constructor.

use crate::{Buffers, Call, Communicator, Reduction, Shape};
use ccl_core::{Collective, Element, Rank, Result};

/// The arguments after the buffers are named for the fields of [`Shape`] that they set.
macro_rules! collectives {
    ($($(#[$doc:meta])* $collective:ident: fn $name:ident($($field:ident: $type:ty),*);)*) => {
        impl Communicator {$(
            $(#[$doc])*
            #[inline]
            pub fn $name<'a, T: Element>(&self, buffers: impl Into<Buffers<'a, T>>, $($field: $type),*) -> Result<()> {
                self.run(Call::$name(buffers, $($field),*))
            }
        )*}

        impl<'a> Call<'a> {$(
            #[doc = concat!("See [`Communicator::", stringify!($name), "`].")]
            #[inline]
            pub fn $name<T: Element>(buffers: impl Into<Buffers<'a, T>>, $($field: $type),*) -> Self {
                let call = Self::typed(Collective::$collective, buffers.into());
                $(let call = collectives!(@set call, $field, $field);)*
                call
            }
        )*}
    };
    (@set $call:ident, op, $value:ident) => { $call.with_op($value) };
    (@set $call:ident, $field:ident, $value:ident) => { $call.with_shape(|shape| Shape { $field: $value, ..shape }) };
}

collectives! {
    /// Gives every rank the reduction of all ranks' inputs.
    ///
    /// ```
    /// # ccl::Communicator::run_threads(3, |world| {
    /// let (mine, mut mean) = ([[7], [8], [10]][world.rank()], [0]);
    /// world.allreduce((&mine, &mut mean), ccl::Op::Avg)?;
    /// assert_eq!(mean, [8]);
    /// # Ok(()) }).unwrap();
    /// ```
    Allreduce: fn allreduce(op: impl Into<Reduction<'a>>);

    /// Gives `root` the reduction of all ranks' inputs. The others' buffers stay as they are.
    ///
    /// ```
    /// # ccl::Communicator::run_threads(3, |world| {
    /// let mut loss = [world.rank() as f64];
    /// world.reduce(&mut loss, ccl::Op::Max, 0)?;
    /// assert_eq!(loss, [[2.0], [1.0], [2.0]][world.rank()]);
    /// # Ok(()) }).unwrap();
    /// ```
    Reduce: fn reduce(op: impl Into<Reduction<'a>>, root: Rank);

    /// Gives every rank `root`'s input.
    ///
    /// ```
    /// # ccl::Communicator::run_threads(3, |world| {
    /// let mut weights = vec![world.rank() as f32; 1000];
    /// world.broadcast(&mut weights, 2)?;
    /// assert_eq!(weights, [2.0; 1000]);
    /// # Ok(()) }).unwrap();
    /// ```
    Broadcast: fn broadcast(root: Rank);

    /// Gives every rank all ranks' inputs, in rank order.
    ///
    /// ```
    /// # ccl::Communicator::run_threads(3, |world| {
    /// let mut all = [0; 6];
    /// world.allgather((&[world.rank() as u8; 2], &mut all))?;
    /// assert_eq!(all, [0, 0, 1, 1, 2, 2]);
    /// # Ok(()) }).unwrap();
    /// ```
    Allgather: fn allgather();

    /// [`allgather`](Self::allgather), in which rank `r` gives `recv_counts[r]` elements.
    ///
    /// ```
    /// # ccl::Communicator::run_threads(3, |world| {
    /// let mut all = [world.rank() as u8; 3];
    /// world.allgatherv(&mut all, &[2, 0, 1])?;
    /// assert_eq!(all, [0, 0, 2]);
    /// # Ok(()) }).unwrap();
    /// ```
    Allgatherv: fn allgatherv(recv_counts: &'a [usize]);

    /// Gives rank `r` block `r` of the reduction of all ranks' inputs.
    ///
    /// ```
    /// # ccl::Communicator::run_threads(3, |world| {
    /// let mut shard = [0];
    /// world.reduce_scatter((&[1, 2, 3], &mut shard), ccl::Op::Sum)?;
    /// assert_eq!(shard, [[3], [6], [9]][world.rank()]);
    /// # Ok(()) }).unwrap();
    /// ```
    ReduceScatter: fn reduce_scatter(op: impl Into<Reduction<'a>>);

    /// [`reduce_scatter`](Self::reduce_scatter), in which block `r` has `send_counts[r]` elements.
    ReduceScatterv: fn reduce_scatterv(send_counts: &'a [usize], op: impl Into<Reduction<'a>>);

    /// Gives rank `r` block `r` of every rank's input, in rank order.
    ///
    /// ```
    /// # ccl::Communicator::run_threads(2, |world| {
    /// let mut row = [[1, 2], [3, 4]][world.rank()];
    /// world.alltoall(&mut row)?;
    /// assert_eq!(row, [[1, 3], [2, 4]][world.rank()]);
    /// # Ok(()) }).unwrap();
    /// ```
    Alltoall: fn alltoall();

    /// [`alltoall`](Self::alltoall), in which this rank sends `send_counts[r]` elements to rank `r`, and gets
    /// `recv_counts[r]` from it. In place, the two must be equal.
    Alltoallv: fn alltoallv(send_counts: &'a [usize], recv_counts: &'a [usize]);

    /// Gives `root` all ranks' inputs, in rank order. In place, another rank's buffer is just its input.
    ///
    /// ```
    /// # ccl::Communicator::run_threads(3, |world| {
    /// let mut all = vec![0; if world.rank() == 1 { 3 } else { 0 }];
    /// world.gather((&[10 * world.rank() as i64], &mut all), 1)?;
    /// assert!(world.rank() != 1 || all == [0, 10, 20]);
    /// # Ok(()) }).unwrap();
    /// ```
    Gather: fn gather(root: Rank);

    /// [`gather`](Self::gather), in which rank `r` gives `recv_counts[r]` elements. Only the root reads the counts.
    Gatherv: fn gatherv(recv_counts: &'a [usize], root: Rank);

    /// Gives rank `r` block `r` of `root`'s input. In place, another rank's buffer is just its output.
    ///
    /// ```
    /// # ccl::Communicator::run_threads(3, |world| {
    /// let mut mine = [0];
    /// world.scatter((&[5, 6, 7], &mut mine), 0)?;
    /// assert_eq!(mine, [5 + world.rank() as i32]);
    /// # Ok(()) }).unwrap();
    /// ```
    Scatter: fn scatter(root: Rank);

    /// [`scatter`](Self::scatter), in which block `r` has `send_counts[r]` elements. Only the root reads the counts.
    Scatterv: fn scatterv(send_counts: &'a [usize], root: Rank);
}

impl Communicator {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.run(Call::barrier())
    }

    /// Sends `data` to `peer`, which receives messages in the order that they were sent.
    ///
    /// It may wait until `peer` receives. So two ranks that send to each other, or a rank that sends to itself,
    /// must use a [`Group`](crate::Group).
    ///
    /// ```
    /// # ccl::Communicator::run_threads(2, |world| {
    /// if world.rank() == 0 {
    ///     world.send(b"hello", 1)?;
    /// } else {
    ///     let mut greeting = [0u8; 5];
    ///     world.recv(&mut greeting, 0)?;
    ///     assert_eq!(&greeting, b"hello");
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn send<T: Element>(&self, data: &[T], peer: Rank) -> Result<()> {
        self.run(Call::send(data, peer))
    }

    /// Receives `peer`'s next message, which must have the type and length of `data`. The peer may be
    /// [`ANY_RANK`](crate::ANY_RANK).
    pub fn recv<T: Element>(&self, data: &mut [T], peer: Rank) -> Result<()> {
        self.run(Call::recv(data, peer))
    }
}
