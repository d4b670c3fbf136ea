"""distlesion"""
