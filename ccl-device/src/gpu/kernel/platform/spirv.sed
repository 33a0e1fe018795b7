# Edits clang's LLVM assembly into what the SPIR-V translator needs.

# It can't translate `freeze`. SPIR-V has no poison, so a copy does.
s/= freeze (.*) (%[0-9]+)$/= bitcast \1 \2 to \1/

# It writes invalid code for a loop with a hint. What had to be unrolled already is.
s/, !llvm.loop ![0-9]+$//

# It marks a function that only reads memory as `Const`, which in SPIR-V denies that it reads any.
/^attributes /s/ readonly//

# HIP can't state the size of a block, which is THREADS, or that halves are converted.
/^define .* spir_kernel /s/\{$/!reqd_work_group_size !{i32 512, i32 1, i32 1} {/
$a !spirv.SourceExtension = !{!1000000}
$a !1000000 = !{!"cl_khr_fp16"}

# It leaves basic blocks ahead of their dominators. spirv-opt sorts them, but only once it has removed a dead branch.
/^define .* spir_kernel /a start: br i1 true, label %1, label %dead dead: unreachable
