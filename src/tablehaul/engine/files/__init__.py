"""Which files a run reads: the new and changed ones, and none twice under another name."""
