"""`make gpu-report`: all that can be learnt of a GPU in one sitting, by rs-bench and pytest."""
