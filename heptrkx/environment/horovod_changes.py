"""What we change in Horovod's source before building it."""

from pathlib import Path

# Gloo's collectives ignore the interface that they are given, and listen at the host's own name.
# They have no authentication, so a job on one host must be able to keep them on loopback.
_INTERFACE = [
    ("gloo/gloo_context.cc", "iface = gloo_iface_;", "iface = global_context.gloo_iface_;")
]

# Horovod's thread looks for tensors once a cycle. A short cycle takes time from training, and a
# long one delays each sum. So for $HOROVOD_WAKE_TIME milliseconds after each collective, the thread
# sleeps until a tensor wakes it. After that it polls again, or a rank that waits long would spin.
_QUEUE = """class TensorQueue {
  std::condition_variable added_;

public:
  void WaitForTensor(std::chrono::steady_clock::time_point deadline) {
    std::unique_lock<std::mutex> lock(mutex_);
    added_.wait_until(lock, deadline, [&] { return !tensor_table_.empty(); });
  }
"""
_WAIT = """static const std::chrono::milliseconds wake_time(
      GetIntEnvOrDefault("HOROVOD_WAKE_TIME", 0));
  static std::chrono::steady_clock::time_point wakes_until;
  if (start_time < wakes_until) {
    state.process_set_table.Get(0).tensor_queue.WaitForTensor(wakes_until);
  } else """
_SLEEP = "if (sleep_duration > std::chrono::steady_clock::duration::zero()) {"
_PERFORM = "PerformOperation(response, process_set);"
_ADD = "message_queue_.push(std::move(message));\n  return"
_ADD_SEVERAL = "message_queue_.push(std::move(messages[i]));"
_WAKING = [
    ("tensor_queue.h", "#include <mutex>", "#include <condition_variable>\n#include <mutex>"),
    ("tensor_queue.h", "class TensorQueue {", _QUEUE),
    ("tensor_queue.cc", _ADD, f"added_.notify_one();\n  {_ADD}"),
    ("tensor_queue.cc", _ADD_SEVERAL, f"added_.notify_one();\n    {_ADD_SEVERAL}"),
    ("operations.cc", _SLEEP, _WAIT + _SLEEP),
    (
        "operations.cc",
        _PERFORM,
        f"{_PERFORM}\n        wakes_until = std::chrono::steady_clock::now() + wake_time;",
    ),
]
CHANGES = _INTERFACE + _WAKING  # a file, a text whose last occurrence is replaced, and by what


def apply_changes(source: Path) -> None:
    for name, old, new in CHANGES:
        file = source / "horovod/common" / name
        before, after = file.read_text().rsplit(old, 1)
        file.write_text(before + new + after)
